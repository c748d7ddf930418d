package natsconn

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

// errCredentials marks a fault in our own credentials, found before they were sent.
var errCredentials = errors.New("credentials")

func credentialsError(err error) error { return fmt.Errorf("%w: %w", errCredentials, err) }

// secret is where a JWT or a seed is kept. It is read at each attempt, and name stands for it in errors.
type secret struct {
	name string
	read func() ([]byte, error)
}

func inFile(path string) secret {
	return secret{name: path, read: func() ([]byte, error) { return readText(path) }}
}

// loginWithJWT logs in with a user JWT. The secrets need not exist yet.
func loginWithJWT(opts *nats.Options, jwt, seed secret) {
	opts.UserJWT = func() (string, error) { return readUserJWT(jwt) }
	opts.SignatureCB = signWith(seed)
}

func loginWithNKey(opts *nats.Options, seed secret) error {
	key, err := readUserKey(seed)
	if err != nil {
		return err
	}
	opts.SignatureCB = signWith(seed)
	opts.Nkey, err = key.PublicKey()
	return err
}

func signWith(seed secret) nats.SignatureHandler {
	return func(nonce []byte) ([]byte, error) {
		key, err := readUserKey(seed)
		if err != nil {
			return nil, err
		}
		return key.Sign(nonce)
	}
}

func readUserJWT(from secret) (string, error) {
	text, err := from.read()
	if err != nil {
		return "", credentialsError(err)
	}
	// Of a file that it cannot make out, nkeys gives the whole text, and that may hold the seed.
	token, err := nkeys.ParseDecoratedJWT(text)
	words := strings.Fields(token)
	if err != nil || len(words) != 1 || strings.Count(token, ".") != 2 {
		return "", credentialsError(fmt.Errorf("%s holds no user JWT; a file with only a seed goes in the option nkey", from.name))
	}
	return words[0], nil
}

func readUserKey(from secret) (nkeys.KeyPair, error) {
	text, err := from.read()
	if err != nil {
		return nil, credentialsError(err)
	}
	key, err := nkeys.ParseDecoratedUserNKey(text)
	if err != nil {
		return nil, credentialsError(fmt.Errorf("%s holds no user's seed: %w", from.name, err))
	}
	return key, nil
}

func refusesLogin(err error) bool {
	for _, refusal := range []error{
		errCredentials, nats.ErrAuthorization, nats.ErrAuthExpired, nats.ErrAuthRevoked, nats.ErrAccountAuthExpired,
	} {
		if errors.Is(err, refusal) {
			return true
		}
	}
	return false
}
