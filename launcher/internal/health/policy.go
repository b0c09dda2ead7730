package health

import "slices"

// A Kind is a sign of trouble.
type Kind string

// The kinds.
const (
	Xid               Kind = "xid"
	NeedsReset        Kind = "needs_reset"
	NeedsReboot       Kind = "needs_reboot"
	Lost              Kind = "lost"
	NoAnswer          Kind = "no_answer"
	MemoryErrors      Kind = "memory_errors"
	RemappingFailed   Kind = "remapping_failed"
	RepairPending     Kind = "repair_pending"
	Slowdown          Kind = "slowdown"
	NVLinkDown        Kind = "nvlink_down"
	NVLinksMissing    Kind = "nvlinks_missing"
	NVLinkErrors      Kind = "nvlink_errors"
	NarrowPCIe        Kind = "narrow_pcie"
	PortWentDown      Kind = "port_went_down"
	PortIsDown        Kind = "port_down"
	PortErrors        Kind = "port_errors"
	HealthCheckFailed Kind = "health_check_failed"
)

// Recovery is the driver's own verdict on a card, which it gives from release 570.
type Recovery int

// The values of Recovery.
const (
	RecoveryUnknown Recovery = iota
	RecoveryNone
	RecoveryReset
	RecoveryReboot
)

const (
	resetCard    = "an administrator must reset the card, with nvidia-smi --gpu-reset"
	rebootHost   = "an administrator must reboot the host"
	testCard     = "if it happens again, have an administrator test the card with dcgmi diag"
	debugProgram = "run the program under compute-sanitizer, or with CUDA_LAUNCH_BLOCKING=1, to find the kernel"
	checkCable   = "have an administrator check the port's cable and its switch"
	checkNVLink  = "have an administrator check the links, with nvidia-smi nvlink --status"
	lookUpXid    = "look the number up in NVIDIA's catalogue of Xids"
	noRemedy     = "nothing needs to be done"

	// driverDecides is the Reuse of a card that is kept only if the driver says that it needs no recovery.
	driverDecides Reuse = "driver_decides"
)

// A rule is a row of the policy.
type rule struct {
	kind    Kind
	xids    []int
	meaning string
	blame   Blame
	reuse   Reuse
	remedy  string
}

// policy has a row for each Kind, and for each Xid whose meaning is known. The Xids are grouped by the immediate action
// that NVIDIA's catalogue gives them.
var policy = []rule{
	{NeedsReset, nil, "the driver says that the card needs a reset", BlameGPU, AvoidGPU, resetCard},
	{NeedsReboot, nil, "the driver says that the host needs a reboot", BlameHost, AvoidHost, rebootHost},
	{Lost, nil, "the card has fallen off the bus", BlameHost, AvoidHost, rebootHost},
	// A driver may be only slow. One that is stuck also fails the discovery before a restart.
	{NoAnswer, nil, "the driver does not answer", BlameGPU, Suspect, "try nvidia-smi, and have an administrator look in dmesg"},
	{MemoryErrors, nil, "new uncorrectable memory errors", BlameGPU, Suspect, testCard},
	{RemappingFailed, nil, "a bad row of memory could not be remapped", BlameGPU, AvoidGPU, "the card must be replaced"},
	{RepairPending, nil, "a repair of its memory is pending", BlameNothing, Keep, "the card is safe to use, and its next reset completes the repair"},
	{Slowdown, nil, "its clocks are held down", BlameNothing, Keep, "have an administrator check the card's cooling and power supply"},
	{NVLinkDown, nil, "an NVLink went down", BlameGPU, Suspect, checkNVLink},
	{NVLinksMissing, nil, "it has fewer working NVLinks than the host's other cards", BlameNothing, Keep, checkNVLink},
	{NVLinkErrors, nil, "an NVLink had to recover from errors", BlameNothing, Keep, checkNVLink},
	{NarrowPCIe, nil, "its PCIe link is narrower than it should be", BlameNothing, Keep, "copies to and from the host are slower; have an administrator reseat the card"},
	{PortWentDown, nil, "the link went down", BlameNetwork, Suspect, checkCable},
	{PortIsDown, nil, "it has no link, unlike the same port of other hosts", BlameNothing, Keep, checkCable},
	{PortErrors, nil, "the link has new errors", BlameNothing, Keep, checkCable},
	{HealthCheckFailed, nil, "--health-check failed", BlameHost, AvoidHost, "mend the host, or leave it out with --exclude"},

	// The host needs a restart.
	{Xid, []int{79}, "the card has fallen off the bus", BlameHost, AvoidHost, rebootHost},
	{Xid, []int{151}, "key rotation failed", BlameHost, AvoidHost, rebootHost},

	// The card needs a reset.
	{Xid, []int{46}, "the card stopped processing", BlameGPU, AvoidGPU, resetCard},
	{Xid, []int{62}, "a microcontroller of the card halted", BlameGPU, AvoidGPU, resetCard},
	{Xid, []int{64}, "bad memory could not be remapped", BlameGPU, AvoidGPU, resetCard},
	{Xid, []int{95}, "uncontained memory error", BlameGPU, AvoidGPU, resetCard},
	{Xid, []int{109}, "a context switch timed out", BlameGPU, AvoidGPU, resetCard},
	{Xid, []int{119, 120}, "the card's GSP firmware failed", BlameGPU, AvoidGPU, resetCard},
	{Xid, []int{136}, "link training failed", BlameGPU, AvoidGPU, resetCard},
	{Xid, []int{140}, "unrecovered memory error", BlameGPU, AvoidGPU, resetCard},
	{Xid, []int{143}, "the card failed to initialise", BlameGPU, AvoidGPU, resetCard},
	{Xid, []int{110, 155, 156, 158}, "a fault that needs a reset", BlameGPU, AvoidGPU, resetCard},

	// The hardware is at fault, and may or may not be usable.
	{Xid, []int{48, 171, 172}, "uncorrectable memory error", BlameGPU, driverDecides, resetCard},
	{Xid, []int{74}, "NVLink error", BlameGPU, driverDecides, resetCard},
	{Xid, []int{54}, "a power cable is not connected", BlameGPU, driverDecides, "an administrator must check the card's power cables"},
	{Xid, []int{94}, "contained memory error", BlameGPU, Keep, "run the program again; the card is still usable"},

	// The program is most likely at fault. On an H100, a write out of bounds raises 31, and a failed assertion 43.
	{Xid, []int{13}, "a kernel used a bad address or instruction", BlameProgram, Keep, debugProgram},
	{Xid, []int{31}, "a kernel used a bad memory address", BlameProgram, Keep, debugProgram},
	{Xid, []int{43}, "a kernel was stopped by its own error, such as a failed assertion", BlameProgram, Keep, debugProgram},
	{Xid, []int{11, 25, 32, 69, 80}, "the program gave the card an invalid command", BlameProgram, Keep, debugProgram},

	// The program must be restarted, and the cause is open.
	{
		Xid, slices.Concat([]int{8, 60, 68, 88, 89, 139}, span(39, 41), span(70, 72), span(75, 77), span(82, 86), span(96, 105), span(126, 135)),
		"one of the card's engines failed", BlameNothing, Suspect, testCard,
	},

	// The number alone does not tell the harmless forms from the fatal ones.
	{Xid, span(144, 150), "NVLink reported an error", BlameNothing, Keep, checkNVLink},

	// Nothing has failed.
	{Xid, []int{63}, "a row of memory was marked for remapping", BlameNothing, Keep, "the card is safe to use, and its next reset completes the repair"},
	{Xid, []int{92}, "many corrected memory errors", BlameNothing, Keep, testCard},
	{Xid, []int{37, 38, 44, 66, 67, 93, 106, 107, 121, 137, 141, 152, 153, 157, 160, 161}, "a report that needs no action", BlameNothing, Keep, noRemedy},
	{Xid, []int{45}, "the driver cleaned up after a program that failed or was killed", BlameNothing, Keep, noRemedy},
	{Xid, []int{154}, "the driver changed its verdict on the card", BlameNothing, Keep, noRemedy},
}

var unknownXid = rule{Xid, nil, "an error that gorun does not know", BlameNothing, Keep, lookUpXid}

func span(first, last int) (numbers []int) {
	for n := first; n <= last; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

// New returns a finding of any kind but Xid. A detail, such as a count, is added to its meaning.
func New(kind Kind, detail string) Finding {
	f := policy[slices.IndexFunc(policy, func(r rule) bool { return r.kind == kind })].finding()
	if detail != "" {
		f.Meaning += " (" + detail + ")"
	}
	return f
}

// ForXid returns the finding for an Xid, given the driver's verdict on the card just after it. If that verdict is bad, it
// is a finding of its own.
func ForXid(xid int, recovery Recovery) Finding {
	r := unknownXid
	if i := slices.IndexFunc(policy, func(r rule) bool { return slices.Contains(r.xids, xid) }); i >= 0 {
		r = policy[i]
	}
	f := r.finding()
	f.Xid = xid
	switch {
	case r.reuse != driverDecides:
	case recovery == RecoveryNone:
		f.Reuse, f.Remedy = Suspect, testCard
	default:
		f.Reuse = AvoidGPU
	}
	return f
}

func (r rule) finding() Finding {
	return Finding{Kind: r.kind, GPU: NoGPU, Meaning: r.meaning, Remedy: r.remedy, Blame: r.blame, Reuse: r.reuse, Minor: r.remedy == noRemedy}
}
