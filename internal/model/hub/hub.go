// Package hub downloads files from a Hugging Face hub, once. It keeps them in the layout of the
// hub's own clients, so that either finds what the other has fetched.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/internal/atomicfile"
	"github.com/fhsnode/fhsnode/internal/model/internal/files"
)

// ErrNoFile means that the repo does not have the file.
var ErrNoFile = errors.New("no such file in the repo")

// ErrOffline means that a file is not in the cache and the hub may not be asked for it.
var ErrOffline = errors.New("it is not in the cache, and HF_HUB_OFFLINE is set")

// Client is a hub and the cache of what came from it.
type Client struct {
	CacheDir string
	Progress Progress

	endpoint, token string
	// commitsDir holds our own record of each branch's commit, since other clients move the cache's.
	commitsDir string
	offline    bool
	// headTimeout limits a request for metadata, and stallTimeout a download that gets no bytes.
	headTimeout, stallTimeout time.Duration
}

// FromEnv configures a client from the HF_* variables.
func FromEnv(commitsDir string, progress io.Writer) (*Client, error) {
	home, cacheDir := os.Getenv("HF_HOME"), cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"))
	if home == "" {
		if base := os.Getenv("XDG_CACHE_HOME"); base != "" {
			home = filepath.Join(base, "huggingface")
		} else if user, err := os.UserHomeDir(); err == nil {
			home = filepath.Join(user, ".cache", "huggingface")
		} else if cacheDir == "" {
			return nil, fmt.Errorf("no folder for downloads (%w): set HF_HOME", err)
		}
	}
	token := cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"))
	if token == "" && home != "" && !isSet("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		saved, _ := files.ReadText(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token"))) // Most users have none.
		token = string(saved)
	}
	if isSet("HF_HUB_DISABLE_PROGRESS_BARS") {
		progress = nil
	}
	return &Client{
		endpoint:     strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"),
		token:        strings.TrimSpace(token),
		CacheDir:     cmp.Or(cacheDir, filepath.Join(home, "hub")),
		commitsDir:   commitsDir,
		offline:      isSet("HF_HUB_OFFLINE"),
		headTimeout:  seconds("HF_HUB_ETAG_TIMEOUT"),
		stallTimeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT"),
		Progress:     Progress{Out: progress},
	}, nil
}

func isSet(variable string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv(variable)))
}

func seconds(variable string) time.Duration {
	if n, err := strconv.ParseInt(os.Getenv(variable), 10, 32); err == nil && n > 0 {
		return time.Duration(n) * time.Second
	}
	return 30 * time.Second
}

// Snapshot is a repo at one commit. A branch stays at the commit of its first download, so that a
// restart never changes the model.
type Snapshot struct {
	client         *Client
	repo, revision string
	root           string
	commit         string // empty until the hub or the cache has told us
}

var (
	repoPattern   = regexp.MustCompile(`^\w[\w.-]*/\w[\w.-]*$`)
	commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// IsRepo reports whether name has the form OWNER/NAME.
func IsRepo(name string) bool { return repoPattern.MatchString(name) }

// Snapshot names a repo at a branch, tag or commit. It does not use the network.
func (c *Client) Snapshot(repo, revision string) (*Snapshot, error) {
	if !IsRepo(repo) || !filepath.IsLocal(revision) {
		return nil, fmt.Errorf("%q at %q is not a hub repo and revision", repo, revision)
	}
	s := &Snapshot{client: c, repo: repo, revision: revision, root: filepath.Join(c.CacheDir, "models--"+strings.Replace(repo, "/", "--", 1))}
	if commitPattern.MatchString(revision) {
		s.commit = revision
		return s, nil
	}
	recorded, err := os.ReadFile(s.recordPath())
	switch {
	case commitPattern.Match(recorded):
		s.commit = string(recorded)
		return s, nil
	case err == nil:
		return nil, fmt.Errorf("%s, the record of the model's commit, is damaged: name the commit after @, or delete that file to take the cache's", s.recordPath())
	}
	// The model may have come through another client, or through a version that kept no record.
	cached, _ := os.ReadFile(s.refPath())
	if commitPattern.Match(cached) {
		s.commit = string(cached)
		_ = s.recordCommit() // On a read-only disk the cache's commit cannot move either.
	}
	return s, nil
}

func (s *Snapshot) recordPath() string {
	return filepath.Join(s.client.commitsDir, filepath.Base(s.root), s.revision)
}

func (s *Snapshot) recordCommit() error {
	return atomicfile.WriteShared(s.recordPath(), []byte(s.commit))
}

func (s *Snapshot) refPath() string { return filepath.Join(s.root, "refs", s.revision) }

// at is the most exact name that we have for the snapshot.
func (s *Snapshot) at() string { return cmp.Or(s.commit, s.revision) }

// Dir is the folder of the downloaded files. It is settled once Fetch has succeeded.
func (s *Snapshot) Dir() string { return filepath.Join(s.root, "snapshots", s.at()) }

// Cached lists the files that are already here, with forward slashes.
func (s *Snapshot) Cached() []string {
	var names []string
	_ = fs.WalkDir(os.DirFS(s.Dir()), ".", func(name string, _ fs.DirEntry, _ error) error {
		if files.Exists(filepath.Join(s.Dir(), name)) {
			names = append(names, name)
		}
		return nil
	})
	return names
}

// Role is what one of a repo's files was chosen for.
type Role string

// Each Role is the ending of the file that records its choice.
const (
	DefaultModel Role = ""
	Projector    Role = ".projector"
)

func (s *Snapshot) choicePath(role Role) string {
	return filepath.Join(s.root, ".fhsnode-v1", s.at()+string(role))
}

// Choice returns the name that SetChoice last recorded for this snapshot, if it has recorded one.
func (s *Snapshot) Choice(role Role) (name string, recorded bool) {
	content, err := os.ReadFile(s.choicePath(role))
	return string(content), err == nil
}

// SetChoice records which of the repo's files has a role, so that a restart need not list them. The name may be empty.
func (s *Snapshot) SetChoice(role Role, name string) {
	_ = atomicfile.WriteShared(s.choicePath(role), []byte(name)) // Without it the next start only asks the hub again.
}

// Fetch makes sure that a file is in Dir. If the cache has it, or knows that the repo does not,
// the network is not used.
func (s *Snapshot) Fetch(ctx context.Context, name string) error {
	if err := s.fetch(ctx, name); err != nil {
		return fmt.Errorf("download %q from %s: %w", name, s.repo, err)
	}
	return nil
}

func (s *Snapshot) fetch(ctx context.Context, name string) error {
	absent := func() string { return filepath.Join(s.root, ".no_exist", s.at(), name) }
	switch {
	case !filepath.IsLocal(name):
		return errors.New("the name leads outside the repo")
	case files.Exists(filepath.Join(s.Dir(), name)):
		return nil
	case files.Exists(absent()):
		return ErrNoFile
	}
	var file remoteFile
	err := s.client.retry(ctx, func() (err error) {
		file, err = s.head(ctx, name)
		return err
	})
	if s.commit == "" && commitPattern.MatchString(file.commit) {
		s.commit = file.commit
		if err := errors.Join(s.recordCommit(), atomicfile.WriteShared(s.refPath(), []byte(s.commit))); err != nil {
			return err
		}
	}
	// With nothing cached, a 404 may come from a wrong endpoint, and must not be remembered.
	if errors.Is(err, ErrNoFile) && len(s.Cached()) > 0 {
		_ = atomicfile.WriteShared(absent(), nil) // It only saves a request next time.
	}
	if err != nil {
		return err
	}
	return s.download(ctx, name, file)
}
