package message

const (
	// A peer's share is Config.Credit divided by the job's size, within these bounds.
	minCredit = 16 << 10
	maxCredit = 8 << 20
	// earlyOverhead is about what an early message takes beyond its payload.
	earlyOverhead = 128
)

// An account is the flow control between this rank and one peer. It bounds the memory that eager messages take while
// they wait for their receives. The sender spends credit on each, and the receiver gives it back as it consumes them.
type account struct {
	share int // the credit that each side starts with
	left  int // what this rank may still spend
	owed  int // the cost of the peer's messages that it has consumed and not yet given back
}

func newAccount(credit, ranks int) account {
	share := min(max(credit/ranks, minCredit), maxCredit)
	return account{share: share, left: share}
}

// cost returns the memory that an early message of the given size takes.
func cost(size int) int { return 1<<sizeClass(size) + earlyOverhead }

// affords reports whether a message may be sent eagerly. No message may cost more than half of the share,
// because the receiver may be holding the other half back for its next batch.
func (a *account) affords(price int) bool { return price <= min(a.left, a.share/2) }

// consume records that a message has been received, and returns the credit to give back now, which is done in batches.
func (a *account) consume(size int) (due int) {
	a.owed += cost(size)
	if a.owed >= a.share/2 {
		due, a.owed = a.owed, 0
	}
	return due
}
