package tier

import "container/heap"

// queue is a heap of items that can also give up any one of them.
type queue struct {
	items    []*Item
	before   func(a, b *Item) bool
	position func(*Item) *int
}

func (q *queue) add(item *Item)    { heap.Push(q, item) }
func (q *queue) remove(item *Item) { heap.Remove(q, *q.position(item)) }
func (q *queue) fix(item *Item)    { heap.Fix(q, *q.position(item)) }
func (q *queue) first() *Item      { return q.items[0] }

func (q *queue) Len() int           { return len(q.items) }
func (q *queue) Less(i, j int) bool { return q.before(q.items[i], q.items[j]) }

func (q *queue) Swap(i, j int) {
	q.items[i], q.items[j] = q.items[j], q.items[i]
	*q.position(q.items[i]), *q.position(q.items[j]) = i, j
}

func (q *queue) Push(value any) {
	item := value.(*Item)
	*q.position(item) = len(q.items)
	q.items = append(q.items, item)
}

func (q *queue) Pop() any {
	last := len(q.items) - 1
	item := q.items[last]
	q.items[last] = nil
	q.items = q.items[:last]
	return item
}
