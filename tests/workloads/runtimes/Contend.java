// Two threads share something, in the way that the first argument names. Before they start, it
// prints the JVM's own answer for each offset.

import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.function.IntConsumer;
import jdk.internal.misc.Unsafe;

public final class Contend {
    // Short fields lie in one word, and so in one line wherever the object is.
    static class Head {
        volatile short head;
    }

    static final class Ring extends Head {
        volatile short tail;
        String label = "a-value-of-the-program";
    }

    static final class Stats {
        final AtomicLong hits = new AtomicLong();
        final AtomicLong misses = new AtomicLong();
        final AtomicLongArray counts = new AtomicLongArray(64);
    }

    interface Sized {}

    interface Named {}

    static final class Item implements Sized, Named {}

    static final class Other implements Sized, Named {}

    static final class Third implements Sized, Named {}

    static final class Totals {
        static volatile long rounds;
    }

    static final ThreadLocal<Object> GARBAGE = new ThreadLocal<>();

    static void produce(Ring ring) {
        ring.head++; // produce
    }

    static void consume(Ring ring) {
        ring.tail++; // consume
    }

    static void hit(Stats stats) {
        stats.hits.incrementAndGet(); // hit
    }

    static void miss(Stats stats) {
        stats.misses.incrementAndGet(); // miss
    }

    static void ring(Ring ring, int thread) {
        if (thread == 0) {
            produce(ring);
        } else {
            consume(ring);
        }
    }

    static IntConsumer work(String mode) {
        Ring ring = new Ring();
        Stats stats = new Stats();
        Object[][] own = {new Object[512], new Object[512]};
        Object[] items = {new Item(), new Other(), new Third()};
        return switch (mode) {
            case "fields" -> thread -> {
                for (int i = 0; i < 256; i++) {
                    ring(ring, thread);
                }
                GARBAGE.set(new long[64]);
            };
            case "everything" -> thread -> {
                for (int i = 0; i < 32; i++) {
                    ring(ring, thread);
                    stats.counts.incrementAndGet(20);
                    Totals.rounds++;
                }
                GARBAGE.set(new long[128]);
            };
            case "owners" -> thread -> {
                hit(stats);
                if (thread == 0) {
                    miss(stats);
                }
            };
            case "cards" -> thread -> {
                for (int i = 0; i < 512; i++) {
                    own[thread][256 + (i * i & 7)] = ring;
                }
            };
            case "monitor" -> thread -> {
                synchronized (ring) {
                    ring.label = null;
                }
            };
            case "supertypes" -> thread -> {
                for (Object item : items) {
                    if (!(thread == 0 ? item instanceof Sized : item instanceof Named)) {
                        throw new AssertionError();
                    }
                }
            };
            default -> throw new IllegalArgumentException(mode);
        };
    }

    public static void main(String[] arguments) throws Exception {
        Unsafe unsafe = Unsafe.getUnsafe();
        long rounds = unsafe.staticFieldOffset(Totals.class.getDeclaredField("rounds"));
        long first = unsafe.arrayIndexScale(long[].class) * 20L;
        Object base = Unsafe.class.getField("ARRAY_LONG_BASE_OFFSET").get(null);
        System.out.printf(
                "offsets head %d tail %d rounds %d [20] %d%n",
                unsafe.objectFieldOffset(Head.class, "head"),
                unsafe.objectFieldOffset(Ring.class, "tail"),
                rounds,
                ((Number) base).longValue() + first);

        IntConsumer work = work(arguments[0]);
        for (int index = 0; index < 2; index++) {
            int thread = index;
            Thread worker = new Thread(() -> {
                while (true) {
                    work.accept(thread);
                }
            }, "worker-" + index);
            worker.setDaemon(true);
            worker.start();
        }
        // The compilers have done their work by then.
        Thread.sleep(400);
        System.out.println("ready");
        Thread.sleep(arguments.length > 1 ? Long.parseLong(arguments[1]) : 600_000);
    }
}
