// Both threads count in one AtomicLong. The twin uses a LongAdder.

import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;

public final class Requests {
    static final AtomicLong SERVED = new AtomicLong();
    static final LongAdder ADDER = new LongAdder();

    static long serve() {
        long value = 0;
        for (int i = 0; i < 1000; i++) {
            value = Corpus.scramble(value, 8);
            if (Corpus.FIXED) {
                ADDER.increment();
            } else {
                SERVED.incrementAndGet();
            }
        }
        return value;
    }

    public static void main(String[] arguments) throws InterruptedException {
        Corpus.runPair(arguments, AtomicLong.class.getName(), Requests::serve, Requests::serve);
    }
}
