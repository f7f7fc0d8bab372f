// Package wake tells a goroutine that there is something new for it to look at.
package wake

// Signal never blocks. The channel needs a buffer of one, so that signals which come together count as one.
func Signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
