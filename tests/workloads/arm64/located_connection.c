/* The manual's connection, which also prints its address. */
#include "connection.c"

__attribute__((constructor)) static void print_address(void)
{
    printf("%p\n", (void *)&conn);
}
