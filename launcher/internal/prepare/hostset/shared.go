package hostset

import (
	"context"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
)

// Shared holds one login to each host, for the Sets of many jobs.
type Shared struct {
	*pool.Logins
	owner *Set
}

// Share returns logins that use this Set's options. It contacts nothing yet, but hosts are about to be wanted.
// The logins must be closed before the Set.
func (s *Set) Share(ctx context.Context, hosts []hostfile.Host) (*Shared, error) {
	if err := s.openDialer(ctx); err != nil {
		return nil, err
	}
	s.dialer.Expect(hosts)
	options := pool.LoginOptions{Dial: s.logIn, Suspended: s.dialer.Suspended, HeartbeatTimeout: s.Setup.HeartbeatTimeout}
	return &Shared{Logins: pool.NewLogins(options), owner: s}, nil
}

// Lend makes a Set that has no host yet start its agents over these logins.
func (shared *Shared) Lend(s *Set) {
	s.dialer, s.Granted, s.Dial, s.borrowed = shared.owner.dialer, shared.owner.Granted, shared.Dial, true
}
