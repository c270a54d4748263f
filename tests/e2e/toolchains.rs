//! Binaries from compilers newer than the distribution has.
