// A small HTTP service under its own load, which calls its handler without a socket.
package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"
)

type store struct {
	mu    sync.RWMutex
	pages map[string]string
}

type server struct {
	store    *store
	requests atomic.Int64
	audit    chan string
}

func (s *store) get(path string) string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.pages[path]
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	s.requests.Add(1)
	fmt.Fprint(w, s.store.get(r.URL.Path))
	select {
	case s.audit <- r.URL.Path:
	case <-ctx.Done():
	}
}

func main() {
	app := &server{store: &store{pages: map[string]string{"/": "hello"}}, audit: make(chan string, 1024)}
	mux := http.NewServeMux()
	mux.Handle("/", app)
	root, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		for range app.audit {
		}
	}()
	for client := 0; client < 16; client++ {
		go func() {
			request := httptest.NewRequest(http.MethodGet, "/", nil).WithContext(root)
			for {
				mux.ServeHTTP(&httptest.ResponseRecorder{}, request)
			}
		}()
	}
	fmt.Println("ready")
	time.Sleep(2 * time.Minute)
}
