package main

// apart keeps its neighbours on different cache lines, in the fixed twin only.
type apart struct{}

// fixed says whether this is the fixed twin.
const fixed = false
