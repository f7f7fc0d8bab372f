package entry

import (
	"encoding/binary"
	"fmt"
	"math/bits"
)

const (
	prime1 = 0x9E3779B185EBCA87
	prime2 = 0xC2B2AE3D27D4EB4F
	prime3 = 0x165667B19E3779F9
	prime4 = 0x85EBCA77C2B2AE63
	prime5 = 0x27D4EB2F165667C5
)

// QueryHash is SkyMesh's fp48 of a question. It collides too easily to identify one.
func QueryHash(qspec string, tokens []uint32) string {
	return fmt.Sprintf("%012x", fingerprint64(queryBytes(qspec, tokens))&(1<<48-1))
}

// fingerprint64 is XXH64 with seed 0, except that SkyMesh mixes the 8-byte words
// of the tail in without a round, which rules out a stock library.
func fingerprint64(data []byte) uint64 {
	length := uint64(len(data))
	hash := uint64(prime5)
	if len(data) >= 32 {
		lanes := [4]uint64{(prime1 + prime2) % (1 << 64), prime2, 0, 1<<64 - prime1}
		for ; len(data) >= 32; data = data[32:] {
			for i := range lanes {
				lanes[i] = round(lanes[i], binary.LittleEndian.Uint64(data[8*i:]))
			}
		}
		hash = bits.RotateLeft64(lanes[0], 1) + bits.RotateLeft64(lanes[1], 7) +
			bits.RotateLeft64(lanes[2], 12) + bits.RotateLeft64(lanes[3], 18)
		for _, lane := range lanes {
			hash = (hash^round(0, lane))*prime1 + prime4
		}
	}
	hash += length
	for ; len(data) >= 8; data = data[8:] {
		hash = bits.RotateLeft64(hash^binary.LittleEndian.Uint64(data), 27)*prime1 + prime4
	}
	if len(data) >= 4 {
		hash = bits.RotateLeft64(hash^uint64(binary.LittleEndian.Uint32(data))*prime1, 23)*prime2 + prime3
		data = data[4:]
	}
	for _, b := range data {
		hash = bits.RotateLeft64(hash^uint64(b)*prime5, 11) * prime1
	}
	hash = (hash ^ hash>>33) * prime2
	hash = (hash ^ hash>>29) * prime3
	return hash ^ hash>>32
}

func round(lane, word uint64) uint64 {
	return bits.RotateLeft64(lane+word*prime2, 31) * prime1
}
