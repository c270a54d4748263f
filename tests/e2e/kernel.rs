//! Samples in the kernel, and the bounds of what the BPF programs hold.
