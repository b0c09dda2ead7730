// Package guidetest runs the commands that the README and the guides show, and checks their output.
//
// A page may have two kinds of code block. In a console block, a line that starts with "$ " is a command, and the
// lines after it are its output. Any other block is a file, whose first line or two have a comment that names it.
// The commands of a page run in one shell, in the order in which they stand.
//
// A command must succeed, unless the next one is "echo $?". It must print exactly the lines that are shown, except that:
//   - lines may come in any order, because ranks print at the same time;
//   - blank lines and the widths of columns do not count;
//   - job ids, process ids and times may differ;
//   - gorun's notes that a step is slow do not count, because a busy machine can make any step slow;
//   - "..." stands for any text within a line, and a line of only "..." for any number of lines.
package guidetest
