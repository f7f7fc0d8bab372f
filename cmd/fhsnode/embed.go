package main

type embedCmd struct{}
