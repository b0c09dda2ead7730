package pmi1

import (
	"bufio"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/pmi"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// await returns the reply that a request to the launcher leads to. After Close, none could be sent.
func (s *Server) await(request func(reply func(string))) string {
	replies := make(chan string, 1)
	request(func(reply string) { replies <- reply })
	select {
	case reply := <-replies:
		return reply
	case <-s.ctx.Done():
		return ""
	}
}

func outcome(ok bool, failure string) string {
	if ok {
		return "rc=0"
	}
	return "rc=1 msg=" + failure
}

func (s *Server) publish(service, port string) string {
	return "publish_result " + s.await(func(reply func(string)) {
		s.port.Publish(service, []byte(port), false, func(ok bool) { reply(outcome(ok, "key_already_present")) })
	})
}

func (s *Server) unpublish(service string) string {
	return "unpublish_result " + s.await(func(reply func(string)) {
		s.port.Unpublish(service, func(ok bool) { reply(outcome(ok, "service_not_found")) })
	})
}

func (s *Server) lookUp(service string) string {
	return "lookup_result " + s.await(func(reply func(string)) {
		s.port.Lookup(service, false, func(port []byte, ok bool) {
			text := outcome(ok, "service_not_found")
			if ok {
				text += " port=" + string(port)
			}
			reply(text)
		})
	})
}

// spawn reads a request's block for each program, of which the first line has been read, and carries it out.
func (s *Server) spawn(rank int, lines *bufio.Scanner) (string, *abort) {
	request := wire.Spawn{Rank: rank, Values: map[string]string{}}
	for last := false; !last; {
		block := pmi.Message{}
		for lines.Scan() && lines.Text() != "endcmd" {
			key, value, _ := strings.Cut(lines.Text(), "=")
			block[key] = value
		}
		if lines.Text() != "endcmd" || !addCommand(&request, block) {
			return "", misused("an incomplete request to spawn")
		}
		last = block["spawnssofar"] == block["totspawns"]
	}
	return s.await(func(reply func(string)) {
		s.agent.Spawn(request, func(int) { reply("spawn_result rc=0") })
	}), nil
}

func addCommand(request *wire.Spawn, block pmi.Message) (complete bool) {
	complete = true
	// list returns the values of keys that are numbered from first.
	list := func(countKey, prefix string, first int) (values []string) {
		count, _ := strconv.Atoi(block[countKey]) // an empty list may have no count
		for i := 0; i < count && complete; i++ {
			var value string
			value, complete = block[prefix+strconv.Itoa(first+i)]
			values = append(values, value)
		}
		return values
	}
	args := list("argcnt", "arg", 1)
	keys, values := list("preput_num", "preput_key_", 0), list("preput_num", "preput_val_", 0)
	hints, settings := list("info_num", "info_key_", 0), list("info_num", "info_val_", 0)
	ranks, err := strconv.Atoi(block["nprocs"])
	if !complete || err != nil {
		return false
	}
	for i, key := range keys {
		request.Values[key] = values[i]
	}
	command := wire.Command{Program: wire.Program{Args: append([]string{block["execname"]}, args...)}, Ranks: ranks}
	for i, hint := range hints {
		switch hint {
		case "wdir":
			command.Dir = settings[i]
		case "path":
			command.Path = settings[i]
		case "host", "hosts":
			command.Hosts = settings[i]
		default:
			request.Ignored = append(request.Ignored, hint)
		}
	}
	request.Commands = append(request.Commands, command)
	return true
}
