package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
)

const endOfRequest = "\r\n\r\n"

var response = []byte("HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!")

// serve speaks the same minimal HTTP as the Rust servers: net/http would
// measure its parser, not the scheduler.
func serve(int) outcome {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	var served atomic.Int64
	go func() {
		for {
			go answer(must(listener.Accept()), &served)
		}
	}()
	return measure(func() int {
		fmt.Println(listener.Addr())
		must(io.ReadAll(os.Stdin))
		return int(served.Load())
	})
}

func answer(connection net.Conn, served *atomic.Int64) {
	defer connection.Close()
	buffer := make([]byte, 1024)
	matched := 0
	for {
		length, err := connection.Read(buffer)
		if err != nil {
			return
		}
		for _, next := range buffer[:length] {
			if next == endOfRequest[matched] {
				matched++
			} else {
				matched = oneIf(next == '\r')
			}
			if matched == len(endOfRequest) {
				matched = 0
				served.Add(1)
				if _, err := connection.Write(response); err != nil {
					return
				}
			}
		}
	}
}
