# Model-labelled. Any working model gets nearly all of them right, and a broken one about a third.
- question:
    type: choice
    instructions: What is the topic of this text?
    criteria: {sports: null, cooking: null, politics: null, weather: null}
  states:
    sports:
      - The striker scored twice, and her team won the cup final.
      - He served an ace to win the tennis match in five sets.
      - The coach praised his players after the basketball game.
    cooking:
      - Chop the onions, fry them in butter, and add a pinch of salt.
      - Knead the dough and bake the bread for forty minutes.
      - This soup recipe needs carrots, garlic and chicken stock.
    politics:
      - The prime minister lost a vote in parliament and called an election.
      - Senators from both parties debated the new tax bill.
      - The opposition leader promised voters a change of government.
    weather:
      - Tomorrow will be cloudy, with heavy rain and strong winds.
      - The forecast is for snow and freezing temperatures tonight.
      - Thunderstorms are expected after a hot and humid afternoon.
- question:
    type: noul
    instructions: Is this review positive?
  states:
    "yes":
      - I love this phone. It is excellent in every way.
      - Wonderful hotel, and the staff were a delight.
      - The best book that I have read in years.
    "no":
      - Terrible. It broke after a day, and I hate it.
      - The food was cold, the waiter was rude, and the place was dirty.
      - The worst film that I have ever seen.
- question:
    type: score
    instructions: How does the writer feel?
    criteria: [very angry, very happy]
  states:
    "0":
      - I am furious! You ruined my holiday and lied about it.
      - This is outrageous, and I am sick of your excuses!
    "1":
      - Thank you so much, this has made my day!
      - We are delighted, and cannot stop smiling.
