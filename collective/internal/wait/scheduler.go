// Package wait decides how a goroutine passes the time while it waits for other ranks: first it spins, then it yields
// the CPU, and then it sleeps until a peer, the network or an alarm wakes it.
//
// Every wait of the library goes through a [Waiter], so this package is also where long waits are shown on the status
// page and where they notice a broken connection. It has no lock of its own, and uses the message engine's.
package wait

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/collective/internal/liveness"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// An Engine is the part of the message engine that is called without its lock.
type Engine interface {
	// Err returns the permanent error, if there is one.
	Err() error
	// FailCall ends the job because a call met err while it waited for a rank, and returns the permanent error.
	FailCall(call status.Call, awaited int, err error) error
}

// A Router is the part of the message engine that is called with its lock held. No wait uses it while it spins.
type Router interface {
	// Progress moves whatever can move.
	Progress()
	// Unfinished returns the number of sends and receives that are in progress.
	Unfinished() int
	// Settled reports whether all that this rank has sent has reached its peers, or was for ranks that have left.
	Settled() bool
	// Refused reports whether a peer has refused this rank's connection.
	Refused() bool
	// CheckConnections returns an error if a connection is broken that a wait for a rank, or for status.Any, may need.
	CheckConnections(awaited int) error
	// CheckPeer returns an error if a rank will send nothing more.
	CheckPeer(rank int) error
}

// Config connects a Scheduler to its engine.
type Config struct {
	Engine   Engine
	Router   Router
	Lock     *sync.Mutex
	Sleepers *Sleepers
	Segment  *shm.Segment
	Network  transport.Network // nil in a job of one host
	Page     *status.Page

	liveness.Options
	Rank int
	// Oversubscribed says that the host has more ranks than CPUs.
	Oversubscribed bool
	// CheckInterval and BlameDelay are as in the engine's own Config.
	CheckInterval, BlameDelay time.Duration
}

// A Scheduler serves all the waits of one rank. It is safe for concurrent use, and its exported methods take the lock
// where they need it.
type Scheduler struct {
	config    Config
	spins     int           // how many times a wait spins
	yieldTime time.Duration // how long it then yields before it sleeps
	oneThread bool          // no other goroutine can run unless the waiting one gives way
	poller    *poller
	putOff    int // how often the current alarm has been put off; only the poller's goroutine uses it

	// The engine's lock guards these.
	unattended    int // requests that the program has started and not yet seen finish
	postponed     []*Task
	onStall       []*Task
	reporter      *liveness.Reporter
	polls         int // counts the calls of RecordPoll
	armed         int // waits that are asleep or about to sleep
	alarmSet      bool
	alarmInterval time.Duration
	alarmMoves    uint64 // Sleepers.Moves at the end of the last alarm
}

// Start prepares s for use, and starts the goroutine that wakes its sleepers. The caller holds the lock.
func (s *Scheduler) Start(config Config) (err error) {
	s.config, s.oneThread = config, runtime.GOMAXPROCS(0) == 1
	switch {
	case config.InProcess:
		s.yieldTime = 50 * time.Microsecond
	case config.Oversubscribed:
		// The kernel yields only within a scheduling group, so a rank that yields for long can starve the one it waits for.
		s.yieldTime = 100 * time.Microsecond
	default:
		s.spins, s.yieldTime = 256, 2*time.Millisecond
	}
	config.Sleepers.cond.L = config.Lock
	s.reporter = liveness.NewReporter(config.Page, config.Lock, &config.Sleepers.Moves, config.Options)
	network := -1
	if config.Network != nil {
		network = config.Network.Watch()
	}
	if s.poller, err = newPoller(config.Segment.Doorbell(), network); err != nil {
		return err
	}
	go s.poller.listen(s.handle)
	return nil
}

// Close stops the goroutine, if Start has started it.
func (s *Scheduler) Close() {
	if s.poller != nil {
		s.poller.close()
	}
}

// Spins returns how many times a caller may check shared memory by itself before it needs a Waiter.
func (s *Scheduler) Spins() int { return s.spins }

// Moved tells the waits that something has finished which the engine does not know of, such as a background collective.
// The caller holds the lock.
func (s *Scheduler) Moved() { s.config.Sleepers.Moved() }

// These say how soon a request that nobody waits for is moved along. The interval grows while nothing moves.
// Setting the alarm takes as long as ten short messages, and each time that it goes off it interrupts the program.
const (
	firstAlarm     = time.Millisecond
	firstLateAlarm = 10 * time.Millisecond // for a request that no rank is likely to be waiting for
)

// AddUnattended counts a request that the program has started. While there are any, the alarm keeps them moving.
// urgent says that another rank may be waiting for this one to move it. The caller holds the lock.
func (s *Scheduler) AddUnattended(urgent bool) {
	s.unattended++
	if urgent {
		s.alarmWithin(firstAlarm)
	} else {
		s.alarmWithin(firstLateAlarm)
	}
}

// RemoveUnattended records that the program has seen such a request finish. The caller holds the lock.
func (s *Scheduler) RemoveUnattended() { s.unattended-- }

// A Task is work that the program will probably ask for at once, and that needs a goroutine only if it does not.
type Task struct {
	// Start starts that goroutine, if there is still work for it. It is called with the engine's lock held.
	Start func()

	listed bool
}

// Postpone has a task started at the next alarm, or as soon as any call of the rank has to wait for more than a moment.
// The caller holds the lock.
func (s *Scheduler) Postpone(t *Task) {
	if s.config.Sleepers.stopped { // the alarm may be closed
		t.Start()
		return
	}
	if !t.listed {
		t.listed, s.postponed = true, append(s.postponed, t)
	}
	s.alarmWithin(firstAlarm)
}

func (s *Scheduler) startPostponed() {
	for i, t := range s.postponed {
		t.listed, s.postponed[i] = false, nil
		t.Start()
	}
	s.postponed = s.postponed[:0]
}

// StartOnStall has a task started whenever a wait finds no progress between two alarms, and now and then in a loop of
// tests, until Forget. Unlike Postpone, it sets no alarm. The caller holds the lock.
func (s *Scheduler) StartOnStall(t *Task) { s.onStall = append(s.onStall, t) }

// Forget undoes StartOnStall. The caller holds the lock.
func (s *Scheduler) Forget(t *Task) {
	s.onStall = slices.DeleteFunc(s.onStall, func(other *Task) bool { return other == t })
}

func (s *Scheduler) startStallTasks() {
	for _, t := range s.onStall {
		t.Start()
	}
}

// pollsPerStall is how many unsuccessful tests count as a stall.
const pollsPerStall = 4096

// RecordPoll records that the program has tested a call which has not finished, so that a loop of tests shows as a wait.
// Like a wait, such a loop now and then moves the traffic of all peers. RecordPoll returns an error if the call needs a
// connection that is broken. The caller holds the lock, and passes the result to EndPoll once it has released it.
func (s *Scheduler) RecordPoll(about *status.Waiting, peer int) error {
	s.startPostponed()
	s.polls++
	if s.polls%progressEvery == 0 {
		s.config.Router.Progress()
	}
	if s.polls%pollsPerStall == 0 {
		s.startStallTasks()
	}
	s.reporter.ShowPoll(about)
	return s.config.Router.CheckConnections(peer)
}

// EndPoll ends the job if err is not nil, and returns the permanent error. Otherwise it lets other ranks run if they
// lack CPUs, since the program is likely to repeat its test.
func (s *Scheduler) EndPoll(call *status.Call, peer int, err error) error {
	if err != nil {
		return s.config.Engine.FailCall(*call, peer, err)
	}
	if s.spins == 0 {
		s.yield(0)
	}
	return nil
}

// GiveWay lets the goroutine of a non-blocking collective run. A rank that is bound to one CPU and tests in a loop would
// otherwise keep it waiting for a whole time slice. The goroutine may be waiting for a thread, or its thread for the CPU.
func GiveWay() {
	runtime.Gosched()
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
}

// yield gives the CPU to other ranks. Another goroutine of this rank would keep it for a whole time slice,
// so those get a turn only once the wait has been long.
func (s *Scheduler) yield(waited time.Duration) {
	const longWait = 200 * time.Microsecond
	if s.config.InProcess || s.oneThread && waited > longWait {
		runtime.Gosched()
	}
	if !s.config.InProcess {
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
}

// arm asks peers and the network to wake this rank for whatever happens from now on. The lock is held.
func (s *Scheduler) arm() {
	s.armed++
	s.config.Segment.SetAsleep(true)
	if s.config.Network != nil {
		s.poller.watchNetwork(s.config.Network.Watch())
	}
}

func (s *Scheduler) disarm() {
	s.armed--
	if s.armed == 0 {
		s.config.Segment.SetAsleep(false)
	}
}

func (s *Scheduler) alarmWithin(interval time.Duration) {
	if !s.alarmSet || interval < s.alarmInterval {
		s.alarmSet, s.alarmInterval = true, interval
		s.poller.setAlarm(interval)
	}
}

// handle runs on the poller's goroutine.
func (s *Scheduler) handle(from source) {
	if from == fromAlarm {
		s.handleAlarm()
		return
	}
	if from == fromDoorbell {
		s.config.Segment.DrainDoorbell()
	}
	s.config.Lock.Lock()
	defer s.config.Lock.Unlock()
	s.config.Sleepers.WakeAll()
}

// maxPutOff is how many times in a row an alarm is put off because the program is in a call.
const maxPutOff = 8

func (s *Scheduler) handleAlarm() {
	// A program that holds the lock is moving its requests itself. Queueing behind it costs it a wake-up of this thread at
	// each unlock, until this goroutine wins the lock.
	if !s.config.Lock.TryLock() {
		if s.putOff < maxPutOff {
			s.putOff++
			s.poller.setAlarm(firstAlarm) // no later than any alarm that the holder of the lock may set
			return
		}
		s.config.Lock.Lock()
	}
	defer s.config.Lock.Unlock()
	s.putOff = 0
	if s.reporter.Waits() > 0 && !s.reporter.Moved() {
		s.startStallTasks()
	}
	s.startPostponed() // before the report, which must see their goroutines
	s.report()
	s.alarmSet = false
	s.startPostponed() // those that came while the report had released the lock
	s.config.Sleepers.WakeAll()
	s.moveUnattended()
}

// report tells the status page what the waits have found since the last alarm. It may release the lock for a while.
func (s *Scheduler) report() {
	r, sleepers := s.reporter, s.config.Sleepers
	r.ExpirePoll()
	switch {
	case r.Waits() == 0 || r.Moved() || sleepers.stopped:
		r.MarkProgress()
	case sleepers.checked < r.Waits(): // some have not had a CPU since the last alarm, so nothing is known yet
	case s.config.Router.Refused():
		r.MarkRefused()
	case !s.config.Router.Settled():
		r.MarkProgress()
	default:
		r.MarkNoProgress()
	}
}

// moveUnattended makes progress on the requests that nobody is waiting for, and sets the alarm to do so again.
func (s *Scheduler) moveUnattended() {
	sleepers := s.config.Sleepers
	before, attended := sleepers.Moves, sleepers.Moves != s.alarmMoves
	defer func() { s.alarmMoves = sleepers.Moves }()
	if s.unattended == 0 || s.config.Router.Unfinished() == 0 || sleepers.stopped {
		return
	}
	s.config.Router.Progress()
	switch {
	case sleepers.Moves == before:
		s.alarmWithin(min(2*s.alarmInterval, s.config.CheckInterval/4))
	case attended: // the program has made calls since the last alarm, and more alarms would only interrupt them
		s.alarmWithin(firstAlarm)
	default:
		s.alarmWithin(firstAlarm / 8)
	}
}
