// Stores a matrix over REST as raw bytes, computes on it and reads the result, with the standard library alone.
package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"strings"
)

// call sends a request, and turns a refusal into an error. The caller closes the reply's body.
func call(method, path string, header http.Header, body []byte) (*http.Response, error) {
	server := strings.TrimSuffix(os.Getenv("ARRAYD_URL"), "/")
	if server == "" {
		server = "http://127.0.0.1:7117"
	}
	request, err := http.NewRequest(method, server+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	if token := os.Getenv("ARRAYD_TOKEN"); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil || reply.StatusCode < 300 {
		return reply, err
	}
	defer reply.Body.Close()
	var problem struct{ Code, Detail string }
	if err := json.NewDecoder(reply.Body).Decode(&problem); err != nil {
		return nil, fmt.Errorf("%s: %w", reply.Status, err)
	}
	return nil, fmt.Errorf("%s: %s", problem.Code, problem.Detail)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	x := make([]float32, 12)
	for index := range x {
		x[index] = float32(index * index)
	}
	var raw bytes.Buffer
	check(binary.Write(&raw, binary.LittleEndian, x))
	layout := http.Header{"Arrayd-Dtype": {"float32"}, "Arrayd-Shape": {"[3, 4]"}}
	reply, err := call("PUT", "/v1/arrays/examples/matrix", layout, raw.Bytes())
	check(err)
	reply.Body.Close()

	// Names and other text go in the inputs, so that they need no quoting.
	inputs := map[string]any{"name": "examples/matrix"}
	request, err := json.Marshal(map[string]any{"expr": "diff(load(name))", "inputs": inputs})
	check(err)
	reply, err = call("POST", "/v1/run?format=raw", http.Header{}, request)
	check(err)
	defer reply.Body.Close()

	var shape [2]int
	check(json.Unmarshal([]byte(reply.Header.Get("Arrayd-Shape")), &shape))
	result := make([]float32, shape[0]*shape[1])
	check(binary.Read(reply.Body, binary.LittleEndian, result))
	fmt.Println(shape, result)
}
