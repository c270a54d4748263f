// One goroutine sends on a channel that a closure has captured, and another receives.
package main

import (
	"fmt"
	"runtime"
	"time"
)

func main() {
	jobs := make(chan int, 1024)
	go func() {
		runtime.LockOSThread()
		for job := 0; ; job++ {
			select {
			case jobs <- job:
			default:
			}
		}
	}()
	go func() {
		runtime.LockOSThread()
		for {
			select {
			case <-jobs:
			default:
			}
		}
	}()
	fmt.Println("ready")
	time.Sleep(2 * time.Minute)
}
