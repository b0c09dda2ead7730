package torchstore

import (
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"
)

// The tests of cmd/gorun compare the store with PyTorch's own. These cover what a present release does not send.

func request(query byte, texts ...string) string {
	data := []byte{query}
	for _, text := range texts {
		data = append(binary.NativeEndian.AppendUint64(data, uint64(len(text))), text...)
	}
	return string(data)
}

func TestUnusualClients(t *testing.T) {
	greeting := string(binary.NativeEndian.AppendUint32([]byte{queryValidate}, greetingNumber))
	for name, c := range map[string]struct {
		sent, want  string // nothing is wanted of a connection that must be closed
		unsupported bool
	}{
		"before 2.2":       {sent: request(querySet-1, "k", "v") + request(queryGet-1, "k"), want: request(0, "v")[1:]},
		"append in 2.1":    {sent: request(queryAppend-1, "k", "v") + request(queryGet-1, "k"), want: request(0, "v")[1:]},
		"delete in 2.0":    {sent: request(querySet-1, "k", "v") + request(queryAppend-1, "k"), want: request(0, "1")[1:9]},
		"a later release":  {sent: greeting + request(queryBarrier+1), unsupported: true},
		"another protocol": {sent: "GET / HTTP/1.0\r\n\r\n"},
		"a huge length":    {sent: greeting + request(queryGet) + "\x7f\x7f\x7f\x7f\x7f\x7f\x7f\x7f"},
	} {
		t.Run(name, func(t *testing.T) {
			reported := make(chan byte, 1)
			s, err := Listen(0, func(net.Conn) bool { return true }, func(query byte) { reported <- query })
			if err != nil {
				t.Fatal(err)
			}
			defer s.Close()
			conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: s.listener.Addr().(*net.TCPAddr).Port})
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(time.Minute))
			_, _ = io.WriteString(conn, c.sent)
			got, err := io.ReadAll(io.LimitReader(conn, int64(max(len(c.want), 1))))
			if string(got) != c.want || err != nil || (len(reported) > 0) != c.unsupported {
				t.Errorf("got %q and %v, with %d reports; want %q", got, err, len(reported), c.want)
			}
		})
	}
}
