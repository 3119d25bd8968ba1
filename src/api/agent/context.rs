//! Notices that Ollama has cut the conversation to fit the model's context, which it does silently.

use serde_json::Value;

#[derive(Default)]
pub struct ContextWatch {
    /// Of the last request.
    prompt_tokens: u64,
}

impl ContextWatch {
    /// Fails if `prompt_tokens` are too few for `messages`. A conversation only grows, and a word takes a token.
    pub fn check(&mut self, messages: &[Value], prompt_tokens: u64) -> Result<(), String> {
        let texts = messages.iter().filter_map(|message| message["content"].as_str());
        let words = texts.flat_map(str::split_whitespace).filter(|word| word.contains(char::is_alphanumeric));
        if prompt_tokens <= self.prompt_tokens || prompt_tokens < words.count() as u64 {
            return Err(format!(
                "Ollama gave the model only {prompt_tokens} tokens of the conversation; \
                 start it with a larger OLLAMA_CONTEXT_LENGTH, such as 32768"
            ));
        }
        self.prompt_tokens = prompt_tokens;
        Ok(())
    }
}
