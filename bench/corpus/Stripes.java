// A counter is striped over an array, with neighbouring stripes for the threads.

import java.util.concurrent.atomic.AtomicIntegerArray;

public final class Stripes {
    static final int STRIDE = Corpus.FIXED ? 16 : 1;
    static final AtomicIntegerArray STRIPES = new AtomicIntegerArray(64 * STRIDE);

    static long count(int stripe) {
        long value = 0;
        for (int i = 0; i < 1000; i++) {
            value = Corpus.scramble(value, 6);
            STRIPES.incrementAndGet(stripe * STRIDE);
        }
        return value;
    }

    public static void main(String[] arguments) throws InterruptedException {
        Corpus.runPair(arguments, "int[]", () -> count(32), () -> count(33));
    }
}
