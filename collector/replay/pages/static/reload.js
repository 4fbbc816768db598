// The server holds each request for a moment, so this does not spin.
setTimeout(() => location.reload(), 500);
