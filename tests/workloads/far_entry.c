/* Runs a switch whose cases lie far from its dispatch and fall into each other. For the check of
 * recipes by single steps, built with neither symbols nor unwind tables. */
static volatile long cells[64];

__attribute__((noinline)) static void count(volatile long *cell, unsigned kind)
{
    switch (kind) {
    case 6:
        __asm__ volatile(".rept 2000\nnop\n.endr");
        /* fall through */
    case 0:
        cell[0]++;
        /* fall through */
    case 1:
        cell[1]++;
        /* fall through */
    case 2:
        cell[2]++;
        /* fall through */
    case 3:
        cell[3]++;
        /* fall through */
    case 4:
        cell[4]++;
    }
}

int main(void)
{
    static volatile unsigned kinds = 5;
    for (unsigned round = 0; round < 100000000; round++)
        count(cells + 8 * (round % 7), round % kinds);
    return 0;
}
