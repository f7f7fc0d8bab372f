// Package search finds the passages of a text that answer a question, for FHS Navigators and for
// fhsnode's own callers.
//
// [Documents] serves document.index and document.query, for the texts that users attach to a
// conversation. [KnowledgeBase] serves a folder as kb.query. Each is a service for a node, and needs
// an [Embedder], such as one of an embedsat.Satellite's models.
//
// Both cut a text into chunks at headings, paragraphs and sentences. A chunk's score is the cosine
// of its best part with the question, plus its BM25 score divided by the sum of the question's
// inverse document frequencies.
package search
