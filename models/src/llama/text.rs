//! From a prompt to tokens, and back to text.

use anyhow::{Context, Error, Result, ensure};
use minijinja::{Environment, ErrorKind, context, syntax::SyntaxConfig};
use serde_json::Value;
use tokenizers::{DecodeOptions, DecodeStream, EncodeOptions, Tokenizer};

use crate::checkpoint::Checkpoint;

/// How a prompt is given to the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// As a user's message, if the model has a template for chat.
    Chat,
    /// As the start of a text.
    Raw,
}

/// A model's tokenizer, with its template for chat and the tokens that end an answer.
pub struct Text {
    tokenizer: Tokenizer,
    settings: Value,
    template: Option<String>,
    ends: Vec<u64>,
}

impl std::fmt::Debug for Text {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Text").field("template", &self.template).field("ends", &self.ends).finish_non_exhaustive()
    }
}

/// The items of a list, or else the value itself.
fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

impl Text {
    /// Reads the files that describe them.
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let json = |file| checkpoint.json::<Value>(file).map(Option::unwrap_or_default);
        let (settings, configs) =
            (json("tokenizer_config.json")?, [json("config.json")?, json("generation_config.json")?]);
        let ends =
            configs.iter().flat_map(|config| one_or_many(&config["eos_token_id"])).filter_map(Value::as_u64).collect();
        let own = one_or_many(&settings["chat_template"])
            .iter()
            .find_map(|one| if one["name"] == "default" { &one["template"] } else { one }.as_str());
        let template = own.map_or_else(|| checkpoint.text("chat_template.jinja"), |own| Ok(Some(own.into())))?;
        Ok(Self { tokenizer: checkpoint.tokenizer()?, settings, template, ends })
    }

    /// # Errors
    /// If that gives no token, or if the template fails.
    pub fn encode(&self, prompt: &str, format: Format) -> Result<Vec<u32>> {
        let chat =
            self.template.as_ref().filter(|_| format == Format::Chat).map(|template| self.fill(template, prompt));
        let chat = chat.transpose().context("the model's template for chat has failed. Try --raw")?;
        // A template writes the token that starts a text itself.
        let options =
            EncodeOptions::default().with_add_special_tokens(chat.is_none()).without_padding().without_truncation();
        let encoded =
            self.tokenizer.encode(chat.as_deref().unwrap_or(prompt), &options).wait().map_err(Error::from_boxed)?;
        let tokens = Vec::from_iter(encoded.iter().flat_map(|own| own.ids()).copied());
        ensure!(!tokens.is_empty(), "the prompt is empty");
        Ok(tokens)
    }

    /// Renders the template as transformers does.
    fn fill(&self, template: &str, prompt: &str) -> Result<String, minijinja::Error> {
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: String| {
            Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        let [bos_token, eos_token] = ["bos_token", "eos_token"]
            .map(|name| self.settings[name].as_str().or(self.settings[name]["content"].as_str()).unwrap_or_default());
        let messages = vec![context! { role => "user", content => prompt }];
        jinja.render_str(template, context! { messages, bos_token, eos_token, add_generation_prompt => true })
    }

    /// Whether the token ends an answer.
    pub fn is_end(&self, token: u32) -> bool {
        self.ends.contains(&token.into())
    }

    /// Gives the text of the tokens after these, as soon as it has whole characters.
    pub fn stream(&self, prompt: &[u32]) -> DecodeStream {
        self.tokenizer.decode_stream(prompt.into(), DecodeOptions::default())
    }
}
