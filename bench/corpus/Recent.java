// Each thread keeps its latest events in an array of its own. Under the parallel collector, the
// cards of both arrays share a line. The twin runs with -XX:+UseCondCardMark.

public final class Recent {
    static long remember(Object[] recent, Object event) {
        long value = 0;
        for (int i = 0; i < 1000; i++) {
            value = Corpus.scramble(value, 1);
            recent[64 + (int) (value >>> 60)] = event;
        }
        return value;
    }

    public static void main(String[] arguments) throws InterruptedException {
        Object[] first = new Object[256];
        Object[] second = new Object[256];
        Corpus.runPair(
                arguments, "card table", () -> remember(first, "a"), () -> remember(second, "b"));
    }
}
