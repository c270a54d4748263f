// Succeeds if it can catch what a failed `new` throws.
#include <new>

int main()
{
    volatile unsigned long size = 1UL << 62;
    try {
        char *volatile block = new char[size]();
        delete[] block;
    } catch (const std::bad_alloc &) {
        return 0;
    }
    return 1;
}
