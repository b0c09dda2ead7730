package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/help"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

var writeFlagTables = flag.Bool("flags.write", false, "write the tables of docs/reference/command.md again")

// Each table stands below a comment that names it, and the text between the tables is written by hand.
func TestFlagTablesAreCurrent(t *testing.T) {
	path := filepath.Join(testenv.Root(), "docs", "reference", "command.md")
	stored, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	page := string(stored)
	for name, table := range flagTables() {
		marker := "<!-- generated: " + name + " -->\n"
		if !strings.Contains(page, marker) {
			t.Fatalf("%s needs a section with the line %s", path, marker)
		}
		page = regexp.MustCompile(marker+`(\|.*\n)*`).ReplaceAllLiteralString(page, marker+table)
	}
	if page == string(stored) {
		return
	}
	if !*writeFlagTables {
		t.Fatalf("the tables in %s are stale: run make generate-flags", path)
	}
	if err := os.WriteFile(path, []byte(page), 0o600); err != nil {
		t.Fatal(err)
	}
}

// flagTables returns the page's tables in Markdown, by their names.
func flagTables() map[string]string {
	const header = "| flag | meaning |\n|---|---|\n"
	cli := newCLI()
	tables := map[string]string{
		"commands": "| command | what it does |\n|---|---|\n", "subcommands": header, "general": header,
	}
	for _, c := range cli.Subcommands {
		tables["commands"] += fmt.Sprintf("| `%s` | %s |\n", strings.TrimSpace("gorun "+c.Name+" "+c.Operands), c.Summary)
		tables["subcommands"] += flagRows(c.Name+" ", c.Flags)
	}
	for _, group := range cli.Main.Groups() {
		if group.Topic == "" {
			tables["general"] += flagRows("", group.Flags)
		} else {
			tables[group.Topic] = header + flagRows("", group.Flags)
		}
	}
	return tables
}

// flagRows returns a row for each flag. Neighbours with the same description share one.
func flagRows(command string, list []flags.Flag) string {
	// These words of a description are code: flags, variables, and patterns with a star.
	code := regexp.MustCompile(`\B--?[a-zA-Z][a-z-]*|\$?\b[A-Z]+_[A-Z_]+\b|\w*\*`)
	var rows strings.Builder
	var names []string
	for i, f := range list {
		names = append(names, command+help.Synopsis(f))
		for _, alias := range f.Aliases {
			if strings.ReplaceAll(alias, "_", "-") != f.Name { // the page explains these spellings once
				names = append(names, "--"+alias)
			}
		}
		description := help.Description(f)
		if i+1 < len(list) && help.Description(list[i+1]) == description {
			continue
		}
		cell := strings.ReplaceAll(strings.Join(names, "`, `"), "|", `\|`)
		fmt.Fprintf(&rows, "| `%s` | %s |\n", cell, code.ReplaceAllString(description, "`$0`"))
		names = nil
	}
	return rows.String()
}
