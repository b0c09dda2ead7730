package mapping

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// cutUnit splits "unit:modifier,modifier", and gives a unit the name that gorun knows it by.
func cutUnit(text string) (unit, modifiers string) {
	unit, modifiers, _ = strings.Cut(strings.ToLower(text), ":")
	switch unit {
	case "package":
		unit = "socket"
	case "l1dcache", "l1ucache", "l2dcache", "l2ucache", "l3dcache", "l3ucache": // Hydra's
		unit = unit[:2] + "cache"
	}
	return unit, modifiers
}

func splitModifiers(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ':' || r == ',' })
}

// SetMapBy reads a value of --map-by: a unit, "ppr:N:unit" or "pe-list=CORES", and then modifiers such as ":PE=4".
func (p *Policy) SetMapBy(text string) error {
	unit, modifiers := cutUnit(text)
	perUnit := 0
	if unit == "ppr" {
		count, rest, _ := strings.Cut(modifiers, ":")
		unit, modifiers = cutUnit(rest)
		perUnit, _ = strconv.Atoi(count)
		if perUnit < 1 || unit != "node" && !isDomain(unit) {
			return errors.New("want ppr:N: and then node, socket, numa or a cache, with N at least 1")
		}
	}
	switch cores, isList := strings.CutPrefix(unit, "pe-list="); {
	case unit == "": // modifiers alone, as in ":OVERSUBSCRIBE"
	case isList:
		p.MapBy, p.PerUnit, p.CoreList = MapBySlot, 0, cores
	case unit == "slot", unit == "core":
		p.MapBy, p.PerUnit = MapBySlot, 0
	case unit == "node", unit == "hwthread", isDomain(unit):
		p.MapBy, p.PerUnit = MapBy(unit), perUnit
	case unit == "seq":
		return errors.New("write each line of the hostfile as host:1, and ranks follow the lines")
	default:
		return errors.New("want slot, node, socket, numa, l3cache, l2cache, l1cache, hwthread or ppr:N:UNIT")
	}
	for _, modifier := range splitModifiers(modifiers) {
		switch cores, isPE := strings.CutPrefix(modifier, "pe="); {
		case isPE:
			p.CPUsPerRank, _ = strconv.Atoi(cores)
			if p.CPUsPerRank < 1 {
				return errors.New("PE= wants a number of cores, at least 1")
			}
		case modifier == "oversubscribe", modifier == "nooversubscribe":
			p.Oversubscribe = modifier == "oversubscribe"
		case modifier == "hwtcpus", modifier == "corecpus":
			p.HWThreads = modifier == "hwtcpus"
		case modifier == "ordered" && p.CoreList != "":
			p.CPUsPerRank = max(p.CPUsPerRank, 1)
		case modifier == "span":
			return errors.New("to spread ranks evenly over all hosts' units, use ppr:N:UNIT")
		default:
			return fmt.Errorf("unknown modifier %q; want PE=n, OVERSUBSCRIBE, NOOVERSUBSCRIBE or HWTCPUS", modifier)
		}
	}
	return nil
}

// SetBindTo reads a value of --bind-to, such as "core", "core:overload-allowed" or Hydra's "core:4".
func (p *Policy) SetBindTo(text string) error {
	unit, modifiers := cutUnit(text)
	switch {
	case unit == "auto", unit == "none", unit == "core", unit == "hwthread", isDomain(unit):
		p.BindTo = BindTo(unit)
	case unit == "cpu-list": // without :ordered, the ranks are only confined to --cpu-set
		p.BindTo = BindNone
	default:
		return errors.New("want auto, none, hwthread, core, l1cache, l2cache, l3cache, numa or socket")
	}
	for _, modifier := range splitModifiers(modifiers) {
		switch count, _ := strconv.Atoi(modifier); {
		case modifier == "overload-allowed", modifier == "no-overload":
			p.Overload = modifier == "overload-allowed"
		case modifier == "if-supported", count == 1: // Linux always supports binding, and one unit is the default
		case modifier == "ordered" && unit == "cpu-list":
			p.BindTo, p.CPUsPerRank = BindCore, max(p.CPUsPerRank, 1)
		case count > 1 && (unit == "core" || unit == "hwthread"):
			p.CPUsPerRank = count
		case count > 1:
			return errors.New("a rank is bound to one of those; for more, give their number of cores with --cpus-per-rank")
		default:
			return fmt.Errorf("unknown modifier %q; want overload-allowed", modifier)
		}
	}
	return nil
}

// SetRankBy reads a value of --rank-by, in the words of Open MPI 4 or 5.
func (p *Policy) SetRankBy(text string) error {
	switch unit, modifier := cutUnit(text); {
	case modifier == "" && (unit == "slot" || unit == "node" || unit == "fill" || unit == "span" || isDomain(unit)):
		p.RankBy = RankBy(unit)
	case modifier == "" && (unit == "core" || unit == "hwthread"), modifier == "fill" && isDomain(unit):
		p.RankBy = RankByFill
	case modifier == "span" && isDomain(unit):
		p.RankBy = RankBySpan
	default:
		return errors.New("want slot, node, fill, span, core, or the unit of --map-by")
	}
	return nil
}
