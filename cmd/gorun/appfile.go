package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/textfile"
)

// maxAppPrograms keeps the reading of a file that is no app file short.
const maxAppPrograms = 100_000

// parseAppFile reads the programs of --app: a line each, with their flags. The command line's flags hold for all.
func (p *parser) parseAppFile() error {
	inv, path := p.inv, p.inv.appFile
	if len(inv.sections) > 1 || len(inv.operands()) > 0 {
		return fmt.Errorf("the programs are in %s, so give none on the command line", path)
	}
	text, err := load(inv, path, readText)
	if err != nil {
		return err
	}
	common := inv.sections[0]
	inv.sections, inv.commonHosts = nil, common.hosts
	var words []string
	for number, line := range textfile.Lines(text + "\n\n") {
		line, continued := strings.CutSuffix(line, `\`)
		if words = append(words, strings.FieldsFunc(line, textfile.IsBlank)...); continued {
			continue
		}
		if err := p.parseAppLine(words, common); err != nil {
			return fmt.Errorf("%s:%d: %w", path, number, err)
		}
		words = nil
	}
	if len(inv.sections) == 0 {
		inv.sections = []section{common}
		return fmt.Errorf("%s: no programs are listed", path)
	}
	return nil
}

func (p *parser) parseAppLine(words []string, common section) error {
	inv, path := p.inv, p.inv.appFile
	for len(words) > 0 {
		if words[0] == ":" { // Hydra's files may have one between lines too
			words = words[1:]
			continue
		}
		inv.sections = append(inv.sections, section{ranks: common.ranks, hostfile: common.hostfile, env: slices.Clip(common.env), dir: common.dir})
		rest, err := p.parseFlags(words)
		inv.section().args, words, _ = cutProgram(rest)
		switch {
		case err != nil:
			return err
		case inv.info != "" || inv.appFile != path:
			return errors.New("that flag belongs on the command line")
		case len(inv.section().args) == 0:
			return errors.New("want flags and then a program")
		case len(inv.sections) > maxAppPrograms:
			return fmt.Errorf("more than the limit of %d programs", maxAppPrograms)
		}
	}
	return nil
}
