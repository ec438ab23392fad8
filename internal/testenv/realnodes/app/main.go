// Command app is the application that runs on the real nodes. It is an HTTP server that, like many,
// stops listening as soon as it gets SIGTERM. Without -listen it is the pods' pause container.
package main

import (
	"flag"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	listen := flag.String("listen", "", "address to serve on")
	startup := flag.Duration("startup", 0, "time before it listens")
	waitFor := flag.String("wait-for", "", "URL that must answer with the status 200 before it listens")
	ignoreSIGTERM := flag.Bool("ignore-sigterm", false, "go on serving after SIGTERM")
	flag.Parse()

	terminate := make(chan os.Signal, 1)
	signal.Notify(terminate, syscall.SIGTERM)
	if *listen != "" {
		time.AfterFunc(*startup, func() {
			for !answers(*waitFor) {
				time.Sleep(100 * time.Millisecond)
			}
			log.Fatal(http.ListenAndServe(*listen, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
		})
	}
	for range terminate {
		log.Print("got SIGTERM")
		if !*ignoreSIGTERM {
			return
		}
	}
}

func answers(url string) bool {
	response, err := http.Get(url)
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}
