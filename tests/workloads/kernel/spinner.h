/* The body of a kernel module that counts for a while whenever its parameter "spin" is written. */

static atomic_t COUNTER;

static int SPIN(const char *value, const struct kernel_param *parameter)
{
    for (int round = 0; round < 20000000; round++) {
        atomic_inc(&COUNTER);
        /* An emulator's interrupts land only after branches. */
        asm volatile("jmp 1f\n1:");
    }
    return 0;
}

static const struct kernel_param_ops operations = {.set = SPIN};
module_param_cb(spin, &operations, NULL, 0200);
MODULE_LICENSE("Dual MIT/GPL");
