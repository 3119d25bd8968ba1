//! Finds MCP image blocks in a returned value, such as an upstream tool's result, so that a model sees the picture.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

use super::picture;
use crate::json;
use crate::protocol::Outcome;

/// With the run's own pictures.
const MAX_PICTURES: usize = 8;

/// Gives each picture's type and base64, and leaves a label in its block.
pub fn take(outcome: &mut Outcome) -> Vec<(&'static str, String)> {
    let mut pictures = Vec::new();
    let text = outcome.raw_result.as_deref().filter(|text| text.contains(r#""type":"image""#));
    if let Some(mut result) = text.and_then(|text| json::to_value(text).ok()) {
        take_from(&mut result, outcome.images.len(), &mut pictures);
        if !pictures.is_empty() {
            outcome.raw_result = Some(result.to_string());
        }
    }
    pictures
}

fn take_from(value: &mut Value, earlier: usize, pictures: &mut Vec<(&'static str, String)>) {
    if earlier + pictures.len() < MAX_PICTURES
        && let Some(mime_type) = type_of_picture(value)
        && let Value::String(data) = &mut value["data"]
    {
        let label = format!("<image {}>", earlier + pictures.len() + 1);
        pictures.push((mime_type, std::mem::replace(data, label)));
        return;
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| take_from(item, earlier, pictures)),
        Value::Object(members) => members.values_mut().for_each(|item| take_from(item, earlier, pictures)),
        _ => {}
    }
}

/// By its content, if `value` is an image block whose picture a model can take.
fn type_of_picture(value: &Value) -> Option<&'static str> {
    if value["type"] != "image" {
        return None;
    }
    let bytes = BASE64_STANDARD.decode(value["data"].as_str()?).ok()?;
    let mime_type = match imagesize::image_type(&bytes).ok()? {
        imagesize::ImageType::Png => "image/png",
        imagesize::ImageType::Jpeg => "image/jpeg",
        imagesize::ImageType::Gif => "image/gif",
        imagesize::ImageType::Webp => "image/webp",
        _ => return None,
    };
    picture::fault(&bytes, mime_type).is_none().then_some(mime_type)
}
