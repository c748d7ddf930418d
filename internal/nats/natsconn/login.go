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

// loginFromFiles logs in with a user JWT. The files need not exist yet.
func loginFromFiles(opts *nats.Options, jwtFile, seedFile string) {
	opts.UserJWT = func() (string, error) { return readUserJWT(jwtFile) }
	opts.SignatureCB = signWith(seedFile)
}

func loginWithNKey(opts *nats.Options, seedFile string) error {
	key, err := readUserKey(seedFile)
	if err != nil {
		return err
	}
	opts.SignatureCB = signWith(seedFile)
	opts.Nkey, err = key.PublicKey()
	return err
}

func signWith(seedFile string) nats.SignatureHandler {
	return func(nonce []byte) ([]byte, error) {
		key, err := readUserKey(seedFile)
		if err != nil {
			return nil, err
		}
		return key.Sign(nonce)
	}
}

func readUserJWT(file string) (string, error) {
	text, err := readText(file)
	if err != nil {
		return "", credentialsError(err)
	}
	// Of a file that it cannot make out, nkeys gives the whole text, and that may hold the seed.
	token, err := nkeys.ParseDecoratedJWT(text)
	words := strings.Fields(token)
	if err != nil || len(words) != 1 || strings.Count(token, ".") != 2 {
		return "", credentialsError(fmt.Errorf("%s holds no user JWT; a file with only a seed goes in the option nkey", file))
	}
	return words[0], nil
}

func readUserKey(file string) (nkeys.KeyPair, error) {
	text, err := readText(file)
	if err != nil {
		return nil, credentialsError(err)
	}
	key, err := nkeys.ParseDecoratedUserNKey(text)
	if err != nil {
		return nil, credentialsError(fmt.Errorf("%s holds no user's seed: %w", file, err))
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
