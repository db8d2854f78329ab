SwaggerUIBundle({
  url: `${document.documentElement.dataset.root}/openapi.json`,
  dom_id: "#api",
  deepLinking: true,
  validatorUrl: null, // or it would send the document's address to another host
});
