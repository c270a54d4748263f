//! Mappings that change, repeat or are many, and the files behind them.
