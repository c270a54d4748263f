package main

// apart keeps its neighbours on different cache lines, in the fixed twin only.
type apart [64]byte

// fixed says whether this is the fixed twin.
const fixed = true
