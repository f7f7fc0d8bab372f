// Package tether starts programs that cannot outlive this process, nor can any that they start.
package tether
