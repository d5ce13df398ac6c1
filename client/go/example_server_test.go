package bitraster_test

import (
	"bufio"
	"io"
	"log"
	"os/exec"
	"strings"
	"sync"

	"bitraster"
)

// serverInput stays open until the tests end, and the server exits when it closes.
var serverInput io.WriteCloser

// serverAddress starts the server that the examples share.
var serverAddress = sync.OnceValue(func() string {
	command := exec.Command("bitraster-server", "--listen=127.0.0.1:0", "--metrics_listen=", "--exit_with_stdin")
	output, err := command.StdoutPipe()
	if err == nil {
		serverInput, err = command.StdinPipe()
	}
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		log.Fatal(err)
	}
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if address, found := strings.CutPrefix(lines.Text(), "listening on "); found {
			return address
		}
	}
	log.Fatal("the server did not start")
	return ""
})

func newClient() *bitraster.Client {
	client, err := bitraster.New(serverAddress(), bitraster.Options{})
	if err != nil {
		log.Fatal(err)
	}
	return client
}
