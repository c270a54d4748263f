// A reader and a writer each publish how far they are, in one object. The JVM honours @Contended
// only in the twin.

import jdk.internal.vm.annotation.Contended;

public final class Progress {
    int capacity = 1024;
    volatile int read;
    @Contended volatile int written;

    long readBatch() {
        long sum = 0;
        for (int i = 0; i < 1000; i++) {
            sum = Corpus.scramble(sum, 4);
            read++;
        }
        return sum;
    }

    long writeBatch() {
        long sum = 0;
        for (int i = 0; i < 1000; i++) {
            sum = Corpus.scramble(sum, 4);
            written++;
        }
        return sum;
    }

    public static void main(String[] arguments) throws InterruptedException {
        Progress progress = new Progress();
        Corpus.runPair(arguments, "Progress", progress::readBatch, progress::writeBatch);
    }
}
