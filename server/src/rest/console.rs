//! Serves the console: static files, built into the binary, that use only the public routes.

use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get};

/// Only its own files may run or style, only this server may be called, and no text can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($media:literal: $($name:literal)+;)+) => {
        &[
            ("/", "text/html; charset=utf-8", include_str!("../../console/index.html")),
            $($((concat!("/console/", $name), $media, include_str!(concat!("../../console/", $name))),)+)+
        ]
    };
}

/// Each file's path, media type and text.
const FILES: &[(&str, &str, &str)] = files! {
    "image/svg+xml": "icon.svg";
    "text/css; charset=utf-8": "console.css";
    "text/javascript; charset=utf-8":
        "api.js" "arrays.js" "axes.js" "catalogue.js" "dialogs.js" "dom.js" "editor.js" "examples.js" "format.js"
        "heatmap.js" "line.js" "main.js" "output.js" "plot.js" "reference.js" "regions.js" "result.js"
        "snippets.js" "table.js";
};

/// Whether `path` is one of the console's files, which hold no data.
pub fn is_file(path: &str) -> bool {
    FILES.iter().any(|(known, ..)| *known == path)
}

/// A route for each file.
pub fn routes<S: Clone + Send + Sync + 'static>() -> impl Iterator<Item = (&'static str, MethodRouter<S>)> {
    FILES.iter().map(|&(path, media, text)| {
        let headers = [
            (CONTENT_TYPE, media),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "no-referrer"),
            (CACHE_CONTROL, "no-cache"),
        ];
        (path, get(move || async move { (headers, text).into_response() }))
    })
}
