team:
  type: choice
  instructions: Which team should handle this ticket?
  criteria:
    technical: bugs, crashes, outages
    billing: payments, invoices, refunds
    shipping: deliveries, parcels, tracking
    account: passwords, login, profile
refund:
  type: noul
  instructions: Does the customer want their money back?
mood:
  type: score
  instructions: How does the customer feel?
  criteria: [happy, neutral, upset]
