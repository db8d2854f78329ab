topic:
  type: choice
  instructions: Which pet?
  criteria:
    cats: null
    dogs: null
    fish: null
    birds: null
