// What the corpus's Java programs have in common. See README.md for what they print.

import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.function.LongSupplier;

final class Corpus {
    static final boolean FIXED = Boolean.getBoolean("fixed");

    // The flag is in the middle, so that it shares its line with nothing.
    private static final AtomicIntegerArray EXPIRED = new AtomicIntegerArray(64);

    private Corpus() {}

    static boolean running() {
        return EXPIRED.get(32) == 0;
    }

    /** Stands for computation in registers. */
    static long scramble(long value, int rounds) {
        for (int round = 0; round < rounds; round++) {
            value = (value ^ value >>> 29) * 6364136223846793005L + 1;
        }
        return value;
    }

    /** Repeats two roles for as many seconds as the first argument says, and prints their work. */
    static void runPair(String[] arguments, String culprit, LongSupplier... roles)
            throws InterruptedException {
        System.out.println("culprit-type " + culprit);
        long[] work = new long[roles.length];
        Thread[] threads = new Thread[roles.length];
        for (int index = 0; index < roles.length; index++) {
            int role = index;
            threads[role] = new Thread(() -> work[role] = repeat(roles[role]));
            threads[role].start();
        }
        Thread.sleep((long) (1000 * Double.parseDouble(arguments[0])));
        EXPIRED.set(32, 1);
        for (int role = 0; role < roles.length; role++) {
            threads[role].join();
            System.out.println("work " + work[role]);
        }
    }

    private static long repeat(LongSupplier role) {
        long batches = 0;
        // The result is used, so that its computation stays.
        while (running() && role.getAsLong() != Long.MIN_VALUE) {
            batches++;
        }
        return batches;
    }
}
