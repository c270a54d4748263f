// Each thread serves alternate sessions, and makes garbage, so that the collector moves them.

import jdk.internal.vm.annotation.Contended;

public final class Sessions {
    @Contended
    static final class Session {
        volatile long requests;
    }

    static final Session[] ALL = new Session[16];

    static long serve(int first) {
        long value = 0;
        for (int i = 0; i < 1000; i++) {
            value = Corpus.scramble(value, 4);
            ALL[first + 2 * (int) (value >>> 61)].requests++;
        }
        return new StringBuilder(8192).append(value).capacity();
    }

    public static void main(String[] arguments) throws InterruptedException {
        java.util.Arrays.setAll(ALL, index -> new Session());
        Corpus.runPair(arguments, "Sessions$Session", () -> serve(0), () -> serve(1));
    }
}
