// Each thread counts in two AtomicLongs of its own, which were allocated in turn with the other's.

import java.util.concurrent.atomic.AtomicLong;

public final class Meters {
    @SuppressWarnings("serial")
    static final class PaddedAtomicLong extends AtomicLong {
        long p1, p2, p3, p4, p5, p6, p7, p8;
    }

    final AtomicLong received = counter();
    final AtomicLong sent = counter();
    final AtomicLong receivedBytes = counter();
    final AtomicLong sentBytes = counter();

    static AtomicLong counter() {
        return Corpus.FIXED ? new PaddedAtomicLong() : new AtomicLong();
    }

    static long transfer(AtomicLong messages, AtomicLong bytes) {
        long size = 0;
        for (int i = 0; i < 1000; i++) {
            size = Corpus.scramble(size, 8);
            messages.incrementAndGet();
            bytes.addAndGet(size & 1023);
        }
        return size;
    }

    public static void main(String[] arguments) throws InterruptedException {
        Meters meters = new Meters();
        Corpus.runPair(
                arguments,
                AtomicLong.class.getName(),
                () -> transfer(meters.received, meters.receivedBytes),
                () -> transfer(meters.sent, meters.sentBytes));
    }
}
