// The gateway example in Go, on the standard library alone: net/http calls the upstream, and a few
// lines stand in for a Redis client.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"net"
	"net/http"
	"strconv"
	"strings"
)

const redisConnections = 16

type gateway struct {
	redis    chan *bufio.ReadWriter
	upstream string
}

func main() {
	redis := flag.String("redis", "", "the Redis server, such as redis://127.0.0.1:6379")
	upstream := flag.String("upstream", "", "the page that each request fetches")
	agent := flag.String("agent", "shared", "who shares an http.Client: shared or per-connection")
	flag.Parse()

	g := &gateway{make(chan *bufio.ReadWriter, redisConnections), *upstream}
	for range redisConnections {
		connection := must(net.Dial("tcp", strings.TrimPrefix(*redis, "redis://")))
		g.redis <- bufio.NewReadWriter(bufio.NewReader(connection), bufio.NewWriter(connection))
	}
	shared := newClient()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Printf("listening on http://%s\n", listener.Addr())
	for {
		connection := must(listener.Accept())
		go func() {
			defer connection.Close()
			client := shared
			if *agent == "per-connection" {
				client = newClient()
				defer client.CloseIdleConnections()
			}
			g.serve(connection, client)
		}()
	}
}

func newClient() *http.Client {
	transport := &http.Transport{MaxIdleConnsPerHost: math.MaxInt, DisableCompression: true}
	return &http.Client{Transport: transport}
}

// serve speaks the same minimal HTTP as the Rust gateways: a request ends at an empty line.
func (g *gateway) serve(connection net.Conn, client *http.Client) {
	requests := bufio.NewReader(connection)
	for {
		line, err := requests.ReadSlice('\n')
		if err != nil {
			return
		}
		if string(line) != "\r\n" {
			continue
		}
		body := g.handle(client)
		const format = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s"
		if _, err := fmt.Fprintf(connection, format, len(body), body); err != nil {
			return
		}
	}
}

func (g *gateway) handle(client *http.Client) string {
	visit := g.countVisit()
	response := must(client.Get(g.upstream))
	defer response.Body.Close()
	return fmt.Sprintf("visit %d: %s", visit, must(io.ReadAll(response.Body)))
}

func (g *gateway) countVisit() int {
	redis := <-g.redis
	defer func() { g.redis <- redis }()
	must(redis.WriteString("*3\r\n$6\r\nINCRBY\r\n$6\r\nvisits\r\n$1\r\n1\r\n"))
	must(0, redis.Flush())
	return must(strconv.Atoi(strings.Trim(must(redis.ReadString('\n')), ":\r\n")))
}

// must ends the program at an error, which voids the measurement in any case.
func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
