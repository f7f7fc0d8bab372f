package chattest

// One conversation, with an image, reasoning, a tool's result and options, in each dialect.
const (
	ChatCompletions = `{"messages":[{"role":"developer","content":"Be brief."},
		{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,R0lGODlh"}},{"type":"text","text":"What?"}]},
		{"role":"assistant","content":"Wait.","reasoning_content":"Hm.","tool_calls":[{"id":"call_1","type":"function","function":{"name":"f","arguments":"{\"x\":1}"}}]},
		{"role":"tool","tool_call_id":"call_1","content":"2"}],
		"tools":[{"type":"function","function":{"name":"f","parameters":{"type":"object"}}}],"max_completion_tokens":9,"temperature":0,"reasoning_effort":"none",
		"response_format":{"type":"json_schema","json_schema":{"name":"n","schema":{"type":"string"}}}}`
	Responses = `{"instructions":"Be brief.","input":[
		{"role":"user","content":[{"type":"input_image","image_url":"data:image/gif;base64,R0lGODlh"},{"type":"input_text","text":"What?"}]},
		{"type":"reasoning","summary":[{"type":"summary_text","text":"Hm."}]},{"type":"message","role":"assistant","content":[{"type":"output_text","text":"Wait."}]},
		{"type":"function_call","call_id":"call_1","name":"f","arguments":"{\"x\":1}"},{"type":"function_call_output","call_id":"call_1","output":"2"}],
		"tools":[{"type":"function","name":"f","parameters":{"type":"object"}}],"max_output_tokens":9,"temperature":0,"reasoning":{"effort":"none"},
		"text":{"format":{"type":"json_schema","name":"n","schema":{"type":"string"}}}}`
	Anthropic = `{"system":[{"type":"text","text":"Be brief.","cache_control":{"type":"ephemeral"}}],"messages":[
		{"role":"user","content":[{"type":"image","source":{"type":"base64","media_type":"image/gif","data":"R0lGODlh"}},{"type":"text","text":"What?"}]},
		{"role":"assistant","content":[{"type":"thinking","thinking":"Hm.","signature":"s"},{"type":"text","text":"Wait."},{"type":"tool_use","id":"call_1","name":"f","input":{"x":1}}]},
		{"role":"user","content":[{"type":"tool_result","tool_use_id":"call_1","content":"2"}]}],
		"tools":[{"name":"f","input_schema":{"type":"object"}}],"max_tokens":9,"temperature":0,"thinking":{"type":"disabled"},
		"output_config":{"format":{"type":"json_schema","schema":{"type":"string"}}}}`
	Ollama = `{"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"What?","images":["R0lGODlh"]},
		{"role":"assistant","content":"Wait.","thinking":"Hm.","tool_calls":[{"function":{"name":"f","arguments":{"x":1}}}]},{"role":"tool","tool_name":"f","content":"2"}],
		"tools":[{"type":"function","function":{"name":"f","parameters":{"type":"object"}}}],"options":{"num_predict":9,"temperature":0},"think":false,
		"format":{"type":"string"},"keep_alive":"5m"}`
)
