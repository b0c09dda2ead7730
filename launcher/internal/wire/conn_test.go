package wire

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gorun-hpc/gorun/internal/compact"
)

func TestOnlySilenceIsALoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 30 * time.Second
		near, far := net.Pipe()
		launcher, agent := NewLauncherEnd(near, near), NewAgentEnd(far, far)
		defer launcher.Close()
		defer agent.Close()
		defer near.Close()
		var lost atomic.Bool
		launcher.KeepAlive(timeout, func() { lost.Store(true) })
		agent.KeepAlive(timeout, func() {})
		expect := func(want bool, after time.Duration, while string) {
			time.Sleep(after)
			if lost.Load() != want {
				t.Fatalf("lost is %v while %s", !want, while)
			}
		}

		expect(false, 10*timeout, "we are too busy to read")
		go func() {
			for _, err := launcher.Receive(); err == nil; _, err = launcher.Receive() {
			}
		}()
		expect(false, 10*timeout, "heartbeats come")
		agent.Pause(true)
		expect(false, timeout*3/4, "the silence is short")
		expect(true, timeout/4+time.Millisecond, "the silence has lasted")
	})
}

func TestLayoutStaysSmall(t *testing.T) {
	var layout Layout
	for host := range 640 {
		layout.Hosts = append(layout.Hosts, "node"+strconv.Itoa(host)+".cluster.test")
		layout.Place(host/600, host, 8)
	}
	packed := layout.Pack()
	if len(layout.Runs) != 2 || len(packed) > 4<<10 {
		t.Fatalf("5120 ranks take %d runs and %d bytes", len(layout.Runs), len(packed))
	}
	got, err := UnpackLayout(packed)
	hostOf, programOf := got.Ranks()
	if err != nil || hostOf[5119] != 639 || programOf[4799] != 0 || programOf[4800] != 1 || got.Hosts[639] != layout.Hosts[639] {
		t.Errorf("the layout changed on the way (%v)", err)
	}
}

func pair(t *testing.T) (*LauncherEnd, *AgentEnd) {
	near, far := net.Pipe()
	launcher, agent := NewLauncherEnd(near, near), NewAgentEnd(far, far)
	t.Cleanup(func() {
		launcher.Close()
		agent.Close()
		_ = near.Close()
	})
	return launcher, agent
}

func wantDelivered[Back, M any](t *testing.T, from *Conn[Back, M], to *Conn[M, Back], messages ...M) {
	t.Helper()
	for i, message := range messages {
		from.Post(Envelope[M]{Step: i, Question: 300 * i, Message: message})
		got, err := to.Receive()
		if err != nil || got.Step != i || got.Question != 300*i || reflect.TypeOf(got.Message) != reflect.TypeOf(message) {
			t.Fatalf("%T arrived as %T, with step %d and question %d (%v)", message, got.Message, got.Step, got.Question, err)
		}
		if !reflect.ValueOf(message).IsZero() && !reflect.DeepEqual(got.Message, message) {
			t.Fatalf("%T changed on the way", message)
		}
	}
}

func TestMessageThatIsNotUrgentWaitsOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		launcher, agent := pair(t)
		wantAfter := func(delay time.Duration, step int) {
			t.Helper()
			began := time.Now()
			if got, err := launcher.Receive(); err != nil || got.Step != step || time.Since(began) != delay {
				t.Fatalf("got step %d after %v (%v), want %d after %v", got.Step, time.Since(began), err, step, delay)
			}
		}
		agent.PostWithNext(Envelope[ToLauncher]{Step: 1, Message: StatusPages{}})
		wantAfter(maxPostDelay, 1)
		synctest.Wait()
		agent.PostWithNext(Envelope[ToLauncher]{Step: 2, Message: StatusPages{}})
		agent.Post(Envelope[ToLauncher]{Step: 3, Message: Exit{}})
		wantAfter(0, 2)
		wantAfter(0, 3)
		time.Sleep(maxPostDelay / 2)
		agent.PostWithNext(Envelope[ToLauncher]{Step: 4, Message: Exit{}})
		time.Sleep(maxPostDelay / 2)
		agent.PostWithNext(Envelope[ToLauncher]{Step: 5, Message: Exit{}})
		wantAfter(maxPostDelay/2, 4)
		wantAfter(0, 5)
	})
}

func TestEveryMessageArrives(t *testing.T) {
	launcher, agent := pair(t)
	wantDelivered(t, launcher, agent, toAgentMessages...)
	wantDelivered(t, agent, launcher, toLauncherMessages...)
}

// fill gives every part of a value something other than zero, down to a depth.
func fill(v reflect.Value, random *rand.Rand, depth int) {
	examples := []any{
		time.Unix(random.Int64N(1<<32), 5).UTC(), netip.MustParseAddr("::1"),
		netip.MustParseAddrPort("127.0.0.1:9"), netip.MustParsePrefix("127.0.0.1/8"),
	}
	for _, example := range examples {
		if v.Type() == reflect.TypeOf(example) {
			v.Set(reflect.ValueOf(example))
			return
		}
	}
	switch kind := v.Kind(); {
	case depth == 0:
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(int64(random.Uint64()))
	case v.CanUint():
		v.SetUint(random.Uint64())
	case v.CanFloat():
		v.SetFloat(random.NormFloat64())
	case kind == reflect.String:
		v.SetString("\xff\x00" + strconv.Itoa(random.Int()))
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), random, depth-1)
	case kind == reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(key, random, depth-1)
		fill(value, random, depth-1)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fallthrough
	case kind == reflect.Array:
		for i := range v.Len() {
			fill(v.Index(i), random, depth-1)
		}
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if !v.Field(i).CanSet() {
				panic(v.Type().String() + " has a field that is not exported, and so would not be sent")
			}
			fill(v.Field(i), random, depth-1)
		}
	}
}

func filled[M any](messages []M) (full []M) {
	random := rand.New(rand.NewPCG(1, 0))
	for _, message := range messages {
		v := reflect.New(reflect.TypeOf(message)).Elem()
		fill(v, random, 16)
		full = append(full, v.Interface().(M))
	}
	return full
}

func TestEveryFieldArrives(t *testing.T) {
	launcher, agent := pair(t)
	wantDelivered(t, launcher, agent, filled(toAgentMessages)...)
	wantDelivered(t, agent, launcher, filled(toLauncherMessages)...)
}

func TestValueThatIsCutShortIsRefused(t *testing.T) {
	for _, message := range filled(toAgentMessages) {
		data := compact.Append(nil, reflect.ValueOf(message))
		for size := range data {
			if compact.Decode(data[:size], reflect.New(reflect.TypeOf(message)).Elem()) == nil {
				t.Fatalf("%d of the %d bytes of %T were accepted", size, len(data), message)
			}
		}
	}
}

func TestLinksKeepNoLargeBuffer(t *testing.T) {
	held := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	large := bytes.Repeat([]byte("0123456\xff"), chunk/4+1)
	launcher, agent := pair(t)
	before := held()
	wantDelivered[ToLauncher, ToAgent](t, launcher, agent, Wireup{Data: large}, Stop{Reason: string(large)}, Stop{Reason: "small"})
	if kept := held() - before; kept > len(large)/4 {
		t.Errorf("the link keeps %d bytes", kept)
	}
	runtime.KeepAlive(large)
}

// Reads of any length, and batches that both copy bytes and refer to them, must leave a rank's output as it was.
func TestOutputOfAnySizeArrivesUnchanged(t *testing.T) {
	launcher, agent := pair(t)
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	var sent [][]byte
	for range 100 {
		var data, want []byte
		for range 1 + random.IntN(3) {
			data = AppendRead(data, func(into []byte) int {
				n, _ := source.Read(into[:random.IntN(len(into)+1)>>(4*random.IntN(2))])
				want = append(want, into[:n]...)
				return n
			})
		}
		sent = append(sent, want)
		agent.Send(Output{Data: data})
	}
	for i, want := range sent {
		got, err := launcher.Receive()
		if err != nil {
			t.Fatal(err)
		}
		output := got.Message.(Output)
		if !bytes.Equal(output.Data, want) {
			t.Fatalf("output %d, of %d bytes, changed on the way", i, len(want))
		}
		output.Recycle()
		launcher.ReadAhead(i / 10 << 15)
	}
}

func TestAnotherVersionIsRecognised(t *testing.T) {
	conn := NewLauncherEnd(strings.NewReader("\x01\x00\x01"), io.Discard)
	defer conn.Close()
	if _, err := conn.Receive(); !errors.Is(err, ErrVersion) {
		t.Errorf("got %v", err)
	}
}

func FuzzReceive(f *testing.F) {
	var seed bytes.Buffer
	encoder := encoder[ToLauncher]{kinds: toLauncherKinds, to: &seed, batchSize: agentBatchSize}
	encoder.send([]Envelope[ToLauncher]{{Step: 1, Message: Output{Rank: 1, Data: []byte("\xff\n")}}})
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, stream []byte) {
		conn := NewLauncherEnd(bytes.NewReader(stream), io.Discard)
		defer conn.Close()
		for range len(stream) + 1 {
			if _, err := conn.Receive(); err != nil {
				return
			}
		}
		t.Error("more messages than bytes")
	})
}
