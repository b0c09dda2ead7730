package guard

import (
	"os"
	"syscall"
	"time"
)

// A Lifeline is the agent's end of the socket to its guard. The guard sends each signal that it gets, as one byte.
// The agent sends the name of each step, which the guard reads only after the agent has died.
type Lifeline struct {
	socket *os.File
	isFull bool
}

// Inherited returns, in the agent, the files that the guard gave it.
func Inherited() (_ *Lifeline, launcher *os.File) {
	syscall.CloseOnExec(toLauncher)
	syscall.CloseOnExec(lifeline)
	return &Lifeline{socket: os.NewFile(lifeline, "guard")}, os.NewFile(toLauncher, "launcher")
}

// NextSignal waits for a signal that the guard has got. It fails once the guard is gone.
func (l *Lifeline) NextSignal() (syscall.Signal, error) {
	var number [1]byte
	_, err := l.socket.Read(number[:])
	return syscall.Signal(number[0]), err
}

// AnnounceStep tells the guard whose MPI files to remove if the agent dies. One goroutine at a time may call it.
func (l *Lifeline) AnnounceStep(name string) {
	if l.isFull {
		return
	}
	_ = l.socket.SetWriteDeadline(time.Now().Add(time.Second))
	_, err := l.socket.Write([]byte(name))
	l.isFull = err != nil
}
