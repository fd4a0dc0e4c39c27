// Checks checkpoints and proofs with Go's own transparency log packages. It reads one JSON case a line.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type signedHead struct {
	Note         string
	VerifierKeys []string `json:"verifier_keys"`
}

// With Old, the hashes prove consistency. Without it, they prove that Entry is at Index.
type proofCase struct {
	Head   signedHead
	Old    *signedHead
	Entry  string
	Index  int64
	Hashes []tlog.Hash
}

func open(head signedHead) (tree tlog.Tree, err error) {
	verifier, err := note.NewVerifier(head.VerifierKeys[0])
	if err != nil {
		return
	}
	opened, err := note.Open([]byte(head.Note), note.VerifierList(verifier))
	if err != nil {
		return
	}
	lines := strings.Split(opened.Text, "\n")
	if tree.N, err = strconv.ParseInt(lines[1], 10, 64); err == nil {
		tree.Hash, err = tlog.ParseHash(lines[2])
	}
	return
}

func check(c proofCase) error {
	tree, err := open(c.Head)
	if err != nil {
		return err
	}
	if c.Old == nil {
		return tlog.CheckRecord(c.Hashes, tree.N, tree.Hash, c.Index, tlog.RecordHash([]byte(c.Entry)))
	}
	old, err := open(*c.Old)
	if err != nil {
		return err
	}
	return tlog.CheckTree(c.Hashes, tree.N, tree.Hash, old.N, old.Hash)
}

func main() {
	for cases := json.NewDecoder(os.Stdin); cases.More(); {
		var c proofCase
		if err := cases.Decode(&c); err != nil {
			panic(err)
		}
		fmt.Println(check(c))
	}
}
