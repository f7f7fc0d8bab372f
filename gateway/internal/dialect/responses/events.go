package responses

import "github.com/fhsnode/fhsnode/gateway/internal/chat"

type streamEvent struct {
	Type         string         `json:"type"`
	Sequence     int            `json:"sequence_number"`
	Response     *response      `json:"response,omitempty"`
	OutputIndex  *int           `json:"output_index,omitempty"`
	Item         *item          `json:"item,omitempty"`
	ItemID       string         `json:"item_id,omitempty"`
	ContentIndex *int           `json:"content_index,omitempty"`
	SummaryIndex *int           `json:"summary_index,omitempty"`
	Part         *content       `json:"part,omitempty"`
	Delta        string         `json:"delta,omitempty"`
	Text         *string        `json:"text,omitempty"`
	Name         string         `json:"name,omitempty"`
	Arguments    *string        `json:"arguments,omitempty"`
	Logprobs     []chat.Logprob `json:"logprobs,omitzero"`
}

// eventNames holds, for each kind of item, the names of the events for its one content part and for its text.
var eventNames = map[chat.PartKind]struct{ part, text string }{
	chat.Reasoning: {"reasoning_summary_part", "reasoning_summary_text"},
	chat.Text:      {"content_part", "output_text"},
	chat.Call:      {"", "function_call_arguments"},
}

func (f *format) send(stream *chat.Stream, name string, next streamEvent) {
	next.Type, next.Sequence = "response."+name, f.sequence
	f.sequence++
	stream.Event(next.Type, next)
}

func (f *format) Write(stream *chat.Stream, event chat.Event) {
	answer := event.Answer
	if f.sequence == 0 { // Clients need this first, even if a failure is all that follows.
		head := f.head(answer, "in_progress")
		f.send(stream, "created", streamEvent{Response: head})
		f.send(stream, "in_progress", streamEvent{Response: head})
	}
	switch event.Kind {
	case chat.Open, chat.Delta, chat.Close:
		f.writeItem(stream, event)
	case chat.Finish:
		whole := f.finish(answer)
		f.send(stream, whole.Status, streamEvent{Response: whole})
	case chat.Fail:
		failed := f.head(answer, "failed")
		failed.Error = &failure{event.Failure.Code, event.Failure.Message}
		f.send(stream, "failed", streamEvent{Response: failed})
	}
}

func (f *format) writeItem(stream *chat.Stream, event chat.Event) {
	part, answer, names := event.Part, event.Answer, eventNames[event.Part.Kind]
	place := streamEvent{OutputIndex: &part.Index, ItemID: itemID(f.response.ID, part)}
	switch part.Kind {
	case chat.Reasoning:
		place.SummaryIndex = new(0)
	case chat.Text:
		place.ContentIndex = new(0)
	}
	sendPart := func(step string) {
		if part.Kind != chat.Call {
			next := place
			next.Part = new(contentOf(part, answer))
			f.send(stream, names.part+step, next)
		}
	}
	text := place
	if part.Kind == chat.Text {
		text.Logprobs = logprobsOf(event.Logprobs)
	}

	switch event.Kind {
	case chat.Open:
		f.send(stream, "output_item.added", streamEvent{OutputIndex: &part.Index, Item: new(f.itemOf(part, answer, false))})
		sendPart(".added")
	case chat.Delta:
		text.Delta = event.Text
		f.send(stream, names.text+".delta", text)
	case chat.Close:
		closed := f.itemOf(part, answer, true)
		if part.Kind == chat.Call {
			text.Name, text.Arguments = closed.Name, closed.Arguments
		} else {
			text.Text = new(part.Text())
		}
		f.send(stream, names.text+".done", text)
		sendPart(".done")
		f.send(stream, "output_item.done", streamEvent{OutputIndex: &part.Index, Item: &closed})
	}
}
